name: backbench comment
description: Puts a benchmark run's verdict and charts in one comment on its pull request.
branding: { icon: message-square, color: blue }

inputs:
  args:
    description: Further arguments for `backbench comment`. Separate and quote them as in a shell.
    default: ""
  results-branch:
    description: The branch of the nightly's records, from which a regressed case's history is drawn.
    default: benchmark-results
  history:
    description: How many of that branch's latest records to download. With 0, no history is drawn.
    default: "90"
  run-id:
    description: The run that measured. By default, the one that triggered this workflow, or else this one.
    default: ${{ github.event.workflow_run.id || github.run_id }}
  python-version:
    description: The Python that backbench runs on. If this is empty, it is the one on PATH.
    default: "3.11"
  token:
    description: A token that may read the run's artifacts, write to pull requests and, for the charts, write contents.
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    - id: python
      if: inputs.python-version != ''
      uses: actions/setup-python@v7
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false
    - name: Install backbench
      id: install
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/../.github/scripts/install.sh"
      env:
        INPUT_PYTHON: ${{ steps.python.outputs.python-path }}
    # The artifacts may be a fork's, so they go to a new folder, from which nothing is run.
    - uses: actions/download-artifact@v8
      with:
        pattern: comparison*
        path: ${{ steps.install.outputs.scratch }}/comparisons
        run-id: ${{ inputs.run-id }}
        github-token: ${{ inputs.token }}
    - name: Comment
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/../.github/scripts/comment.sh"
      env:
        INPUT_BIN: ${{ steps.install.outputs.bin }}
        INPUT_SCRATCH: ${{ steps.install.outputs.scratch }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_RESULTS_BRANCH: ${{ inputs.results-branch }}
        INPUT_HISTORY: ${{ inputs.history }}
        INPUT_TOKEN: ${{ inputs.token }}
