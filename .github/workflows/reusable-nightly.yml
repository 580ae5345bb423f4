# Measures on one machine, pushes its records and charts the whole history. Call it once for each
# machine, so that a runner that is offline holds back no other.
#
# GitHub refuses a called workflow that names a permission which its caller doesn't grant, even in
# a job that is skipped. So the jobs with optional parts name none, and get the caller's.
name: Reusable nightly
on:
  workflow_call:
    inputs:
      scenarios:
        description: Scenario files, folders of them, or models. Separate and quote them as in a shell.
        type: string
        required: true
      build:
        description: A command that writes the models, before they are measured.
        type: string
        default: ""
      runs-on:
        description: The label of the runner that measures, or a JSON list of labels.
        type: string
        default: ubuntu-latest
      machine:
        description: The name under which the machine's history is kept. By default, `runs-on`.
        type: string
        default: ""
      targets:
        description: The targets to measure, separated by commas. The job fails if one is absent.
        type: string
        default: ""
      suite:
        description: Measure only this suite's cases. By default, every case.
        type: string
        default: ""
      args:
        description: Further arguments for `backbench run`. Separate and quote them as in a shell.
        type: string
        default: ""
      trend-args:
        description: Further arguments for `backbench trend`.
        type: string
        default: ""
      issue:
        description: Open or update an issue when a case gets worse. The caller must let it write issues.
        type: boolean
        default: false
      pages:
        description: Publish the trend on GitHub Pages, which is public even for a private repository.
        type: boolean
        default: false
      extras:
        description: The extras of backbench to install, separated by commas.
        type: string
        default: ""
      packages:
        description: Further arguments for the `pip install` of backbench, such as a plug-in or a runtime's version.
        type: string
        default: ""
      python-version:
        description: The Python for backbench and for `build`. If this is empty, it is the one on PATH.
        type: string
        default: "3.11"
      lfs-include:
        description: Download only the Git LFS files that match these patterns, separated by commas.
        type: string
        default: ""
      results-branch:
        description: The branch that keeps the records.
        type: string
        default: benchmark-results
      timeout-minutes:
        description: The longest that the measuring job may take.
        type: number
        default: 300
    secrets:
      backbench-token:
        description: A token that may read backbench's repository, if that is private.
      hf-token:
        description: A Hugging Face token, for a private or gated model.

defaults:
  run:
    shell: bash
env:
  INPUT_MACHINE: ${{ inputs.machine || inputs.runs-on }}
  INPUT_RESULTS_BRANCH: ${{ inputs.results-branch }}

jobs:
  measure:
    runs-on: ${{ startsWith(inputs.runs-on, '[') && fromJSON(inputs.runs-on) || inputs.runs-on }}
    timeout-minutes: ${{ inputs.timeout-minutes }}
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      # The context `job` names the commit of this file, where `github` names the caller's.
      # actionlint doesn't know these two properties yet, so they are read through JSON.
      - uses: actions/checkout@v7
        with:
          repository: ${{ fromJSON(toJSON(job)).workflow_repository }}
          ref: ${{ fromJSON(toJSON(job)).workflow_sha }}
          token: ${{ secrets.backbench-token || github.token }}
          path: .backbench-source
          persist-credentials: false
      - name: Move backbench out of the project
        id: start
        run: |
          if [ ! -f .backbench-source/.github/scripts/nightly.sh ]; then
            echo "::error::This GitHub doesn't tell a called workflow its own repository."
            exit 2
          fi
          mv .backbench-source "$RUNNER_TEMP/backbench"
          bash "$RUNNER_TEMP/backbench/.github/scripts/nightly.sh" prepare
      - name: Fetch the files in Git LFS
        run: bash "$RUNNER_TEMP/backbench/.github/scripts/nightly.sh" lfs
        env:
          INPUT_LFS_INCLUDE: ${{ inputs.lfs-include }}
          INPUT_TOKEN: ${{ github.token }}
      - id: python
        if: inputs.python-version != ''
        uses: actions/setup-python@v7
        with:
          python-version: ${{ inputs.python-version }}
      - name: Install backbench
        id: install
        run: bash "$RUNNER_TEMP/backbench/.github/scripts/install.sh"
        env:
          INPUT_PYTHON: ${{ steps.python.outputs.python-path }}
          INPUT_EXTRAS: ${{ inputs.extras }}
          INPUT_PACKAGES: ${{ inputs.packages }}
      - name: Build the models
        if: inputs.build != ''
        run: bash "$RUNNER_TEMP/backbench/.github/scripts/nightly.sh" build
        env:
          INPUT_BUILD: ${{ inputs.build }}
          INPUT_HF_TOKEN: ${{ secrets.hf-token }}
      - name: Measure
        id: measure
        run: exec bash "$RUNNER_TEMP/backbench/.github/scripts/nightly.sh" measure
        env:
          INPUT_BIN: ${{ steps.install.outputs.bin }}
          INPUT_SCRATCH: ${{ steps.install.outputs.scratch }}
          INPUT_SCENARIOS: ${{ inputs.scenarios }}
          INPUT_TARGETS: ${{ inputs.targets }}
          INPUT_SUITE: ${{ inputs.suite }}
          INPUT_ARGS: ${{ inputs.args }}
          INPUT_HF_TOKEN: ${{ secrets.hf-token }}
      # The cases that finished are kept, even if another failed or the job ran out of time.
      - name: Push the records
        id: push
        if: always() && steps.measure.outcome != 'skipped'
        run: bash "$RUNNER_TEMP/backbench/.github/scripts/nightly.sh" push
        env:
          INPUT_BIN: ${{ steps.install.outputs.bin }}
          INPUT_SCRATCH: ${{ steps.install.outputs.scratch }}
          INPUT_TOKEN: ${{ github.token }}
      - name: Keep the records that could not be pushed
        if: always() && steps.push.outcome == 'failure'
        uses: actions/upload-artifact@v7
        with:
          name: results-${{ steps.start.outputs.machine }}-${{ github.run_attempt }}
          path: ${{ steps.install.outputs.scratch }}/results

  trend:
    needs: measure
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    concurrency: backbench-trend-${{ inputs.results-branch }} # or two machines could each open an issue
    outputs:
      artifact: ${{ steps.pages.outcome == 'success' && format('pages-{0}-{1}', steps.start.outputs.machine, github.run_attempt) || '' }}
    steps:
      - uses: actions/checkout@v7
        with:
          repository: ${{ fromJSON(toJSON(job)).workflow_repository }}
          ref: ${{ fromJSON(toJSON(job)).workflow_sha }}
          token: ${{ secrets.backbench-token || github.token }}
          persist-credentials: false
      - name: Name the artifacts
        id: start
        run: bash .github/scripts/nightly.sh prepare
      - id: python
        uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Install backbench
        id: install
        run: bash .github/scripts/install.sh
        env:
          INPUT_PYTHON: ${{ steps.python.outputs.python-path }}
      - name: Fetch the history
        run: bash .github/scripts/nightly.sh fetch
        env:
          INPUT_BIN: ${{ steps.install.outputs.bin }}
          INPUT_SCRATCH: ${{ steps.install.outputs.scratch }}
          INPUT_TOKEN: ${{ github.token }}
      - name: Find the change points
        run: bash .github/scripts/nightly.sh trend
        env:
          INPUT_BIN: ${{ steps.install.outputs.bin }}
          INPUT_SCRATCH: ${{ steps.install.outputs.scratch }}
          INPUT_ARGS: ${{ inputs.trend-args }}
          INPUT_ISSUE: ${{ inputs.issue }}
          INPUT_TOKEN: ${{ github.token }}
      # The pages are kept even if GitHub refused the issue.
      - if: ${{ !cancelled() && !inputs.pages && steps.install.outcome == 'success' }}
        uses: actions/upload-artifact@v7
        with:
          name: trend-${{ steps.start.outputs.machine }}-${{ github.run_attempt }}
          path: ${{ steps.install.outputs.scratch }}/site
      - id: pages
        if: ${{ !cancelled() && inputs.pages && steps.install.outcome == 'success' }}
        uses: actions/upload-pages-artifact@v5
        with:
          name: pages-${{ steps.start.outputs.machine }}-${{ github.run_attempt }}
          path: ${{ steps.install.outputs.scratch }}/site

  publish:
    needs: trend
    if: ${{ !cancelled() && needs.trend.outputs.artifact != '' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    concurrency: backbench-pages
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
        with:
          artifact_name: ${{ needs.trend.outputs.artifact }}
