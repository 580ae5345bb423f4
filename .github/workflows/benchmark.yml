# Runs a pull request's code, so it has a read-only token and no secrets.
name: Benchmark
on: pull_request
permissions:
  contents: read
concurrency:
  group: benchmark-${{ github.event.pull_request.number }}
  cancel-in-progress: true
jobs:
  ab:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./
        with:
          scenarios: scenarios/text-encoder.toml
          args: --quick --budget 40
