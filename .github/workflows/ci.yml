name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
defaults:
  run:
    shell: bash
jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90 # only Linux forks its workers; elsewhere each imports its runtime anew
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - if: matrix.runner == 'ubuntu-latest'
        uses: mamba-org/setup-micromamba@v3
      - if: matrix.runner == 'ubuntu-latest'
        run: .ci/run
      - if: matrix.runner != 'ubuntu-latest'
        run: python -m pip install "nox[uv]" && python -m nox -s typecheck tests
  exhaustive:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install "nox[uv]" && nox -s exhaustive
