# Has a write token, so it runs only the default branch's code, and reads the artifacts as data.
name: Benchmark comment
on:
  workflow_run:
    workflows: [Benchmark]
    types: [completed]
permissions:
  actions: read
  contents: write
  pull-requests: write
concurrency: >-
  comment-${{ github.event.workflow.name }}-${{ github.event.workflow_run.event }}
  ${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}
jobs:
  comment:
    if: github.event.workflow_run.event == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./comment
