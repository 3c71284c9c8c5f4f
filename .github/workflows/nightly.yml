# Every step is a plain command, so the same flow works under Slurm or on one machine. See docs/nightly.md.
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

env:
  # Six CPU builds fit on a hosted runner's disk. One CUDA build takes half of it.
  CKPT_COMPAT_TORCH_BACKEND: cpu

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      shards: ${{ steps.plan.outputs.shards }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/setup
      - id: plan
        run: |
          shards=$(ckpt-compat plan --seed "$GITHUB_RUN_ID" --examples 100 --examples-across 40 \
            --save jax --save latest --save torch --save torchlatest \
            --load jax --load latest --load torch --load torchlatest)
          echo "shards=$shards" >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v7
        with:
          name: plan
          path: plan.json
          overwrite: true

  grid:
    needs: plan
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/setup
      - uses: actions/download-artifact@v8
        with:
          name: plan
      - run: ckpt-compat run --plan plan.json --shard "$SHARD" --out shard
        env:
          SHARD: ${{ matrix.shard }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: shard-${{ strategy.job-index }}
          path: shard/results.json
          overwrite: true

  drift:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/setup
      - run: ckpt-compat drift --out drift.json
      - uses: actions/upload-artifact@v7
        with:
          name: drift
          path: drift.json
          overwrite: true

  faults:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/setup
      - run: ckpt-compat run --fault kill --fault damage --out faults
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: faults
          path: faults/results.json
          overwrite: true

  # An answer that its recipe does not hold turns the night red, and is published all the same.
  trainers:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/setup
      - run: ckpt-compat trainers --newest --out trainers.json
        timeout-minutes: 110
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: trainers
          path: trainers.json
          overwrite: true

  # The archive of the night before makes a new release cost one row and one column.
  sweep:
    runs-on: ubuntu-latest
    timeout-minutes: 350
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/setup
      - uses: actions/cache/restore@v5
        with:
          path: |
            ~/.cache/ckpt-compat/sweep/archive
            ~/.cache/ckpt-compat/sweep/locks
          key: sweep-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: sweep-
      - run: mkdir sweep && cp reports/measurements.json reports/releases.md sweep
      - run: ckpt-compat releases --disk 8 --out sweep
        timeout-minutes: 300
      - if: ${{ !cancelled() }}
        uses: actions/cache/save@v5
        with:
          path: |
            ~/.cache/ckpt-compat/sweep/archive
            ~/.cache/ckpt-compat/sweep/locks
          key: sweep-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: sweep
          path: sweep
          overwrite: true
      - name: Test a few of tonight's answers against fresh runs. One false yes turns the night red
        if: ${{ !cancelled() }}
        run: python -m tests.benchmarks.fresh_answers --results sweep --questions 8 --seed "$GITHUB_RUN_NUMBER"

  # One leaf above 2 GiB through each format. They run one at a time, and still need more than a plain runner has.
  huge:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/setup
      - name: Make room for 12 GB of checkpoints and 17 GB of memory
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/hostedtoolcache/CodeQL
          sudo fallocate --length 6G /more-swap
          sudo chmod 600 /more-swap && sudo mkswap /more-swap && sudo swapon /more-swap
      - run: ckpt-compat run --hazard huge --timeout 900 --save 0.12 --save torch2.16 --load 0.12 --load torch2.16

  real-model:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/setup
      - run: pip install "nox[uv]" && nox -s real-model

  installed:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: ./.github/setup
      - run: pip install "nox[uv]" && nox -s installed -- --quick

  slow-tests:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/setup
      - run: python -m pip install "nox[uv]" && python -m nox -s tests -- -m slow

  # This checks the committed reports/. A failure turns the night red, but does not hold back tonight's own results.
  publishing:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      CKPT_COMPAT_NEED_BROWSER: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/setup
      - run: python -m pip install "nox[uv]" && python -m nox -s publishing

  publish:
    needs: [plan, grid, drift, faults, trainers, sweep, publishing]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/setup
      - uses: actions/download-artifact@v8
        with:
          pattern: "{plan,shard-*,drift,faults,trainers,sweep}"
          path: parts
      - id: pages
        uses: actions/configure-pages@v6
      - name: Fetch the last published run, or take the committed one
        run: curl --fail --location --retry 3 --output previous.json.xz "$SITE/results.json.xz" || cp reports/results.json.xz previous.json.xz
        env:
          SITE: ${{ steps.pages.outputs.base_url }}
      - name: Take tonight's sweep, or the committed one. The report then puts tonight's run beside it
        run: mkdir site && { cp parts/sweep/* site || cp reports/measurements.json reports/releases.md site; }
      - run: >-
          ckpt-compat report parts/shard-*/results.json --previous previous.json.xz
          --drift parts/drift/drift.json --faults parts/faults/results.json
          --trainers parts/trainers/trainers.json --site --out site
      - run: cat site/summary.md >> "$GITHUB_STEP_SUMMARY"
      # A rerun keeps the artifacts of its earlier attempts, and two of one name cannot be deployed.
      - uses: actions/upload-pages-artifact@v5
        with:
          name: pages-${{ github.run_attempt }}
          path: site
      - id: deploy
        uses: actions/deploy-pages@v5
        with:
          artifact_name: pages-${{ github.run_attempt }}
      - run: ckpt-compat diff previous.json.xz site
