# Runs a pull request's code, so it has a read-only token and no secrets.
name: Benchmark
on: pull_request
permissions:
  contents: read
concurrency:
  group: benchmark-${{ github.event.pull_request.number }}
  cancel-in-progress: true
env:
  BACKBENCH: . # in another project: the wheel or git URL that you install backbench from
  SCENARIOS: scenarios/text-encoder.toml
jobs:
  ab:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0 # the merge base must be there
          lfs: true
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install "$BACKBENCH"
      - run: >-
          backbench ab "$SCENARIOS" --base-ref "origin/$GITHUB_BASE_REF" --quick --budget 40
          --report comparison --summary "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: comparison
          path: comparison/comparison.json
