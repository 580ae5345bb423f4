# Has a write token, so it runs only the default branch's code, and reads the artifact as data.
name: Benchmark comment
on:
  workflow_run:
    workflows: [Benchmark]
    types: [completed]
permissions:
  actions: read
  contents: read
  pull-requests: write
concurrency: comment-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}
env:
  BACKBENCH: . # in another project: the wheel or git URL that you install backbench from
jobs:
  comment:
    if: github.event.workflow_run.event == 'pull_request' && github.event.workflow_run.conclusion != 'cancelled'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install "$BACKBENCH" && mkdir "$RUNNER_TEMP/comparisons"
      - uses: actions/download-artifact@v8
        with:
          pattern: comparison*
          path: ${{ runner.temp }}/comparisons
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - run: backbench comment "$RUNNER_TEMP/comparisons"
        env:
          GITHUB_TOKEN: ${{ github.token }}
