name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  CKPT_COMPAT_TORCH_BACKEND: cpu

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .ci/run
