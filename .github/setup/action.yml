name: Set up ckpt-compat
description: Python and the ckpt-compat command, from this checkout
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - run: pip install .
      shell: bash
