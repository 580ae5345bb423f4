name: backbench
description: Measures a pull request against its base, and fails if a model got slower, bigger or less accurate.
branding: { icon: activity, color: blue }

inputs:
  scenarios:
    description: Scenario files, folders of them, or models. Separate and quote them as in a shell.
    required: true
  build:
    description: A command that writes the models. It runs once in the base's tree and once in the pull request's.
    default: ""
  min-agreement:
    description: Fail if the cosine between the outputs of the two sides is below this.
    default: ""
  args:
    description: Further arguments for `backbench ab`. Separate and quote them as in a shell.
    default: ""
  extras:
    description: The extras of backbench to install, separated by commas.
    default: ""
  packages:
    description: Further arguments for the `pip install` of backbench, such as a plug-in or a runtime's version.
    default: ""
  python-version:
    description: The Python that backbench runs on. If this is empty, it is the one on PATH.
    default: "3.11"
  base-ref:
    description: The branch, tag or commit whose merge base is measured. By default, the pull request's base branch.
    default: ${{ github.event.pull_request.base.ref || github.event.merge_group.base_ref }}
  lfs-include:
    description: Download only the Git LFS files that match these patterns, separated by commas.
    default: ""
  name:
    description: What tells this job's artifact from those of the run's other jobs.
    default: ${{ github.job }}-${{ strategy.job-index }}
  token:
    description: A token that may read the repository. Only the step that fetches the base gets it.
    default: ${{ github.token }}

outputs:
  report:
    description: The folder that holds comparison.json and comparison.md.
    value: ${{ steps.compare.outputs.report }}
  backbench:
    description: The path of the `backbench` command, for later steps.
    value: ${{ steps.install.outputs.backbench }}

runs:
  using: composite
  steps:
    # This comes first, so that the token is gone before the action runs any of the project's code.
    - name: Fetch the base
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/.github/scripts/fetch-base.sh"
      env:
        INPUT_BASE_REF: ${{ inputs.base-ref }}
        INPUT_LFS_INCLUDE: ${{ inputs.lfs-include }}
        INPUT_TOKEN: ${{ inputs.token }}
    - id: python
      if: inputs.python-version != ''
      uses: actions/setup-python@v7
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false # `build` keeps the caller's Python
    - name: Install backbench
      id: install
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/.github/scripts/install.sh"
      env:
        INPUT_PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_EXTRAS: ${{ inputs.extras }}
        INPUT_PACKAGES: ${{ inputs.packages }}
    - name: Measure both sides
      id: compare
      shell: bash
      run: exec bash "$GITHUB_ACTION_PATH/.github/scripts/compare.sh"
      env:
        INPUT_BIN: ${{ steps.install.outputs.bin }}
        INPUT_SCENARIOS: ${{ inputs.scenarios }}
        INPUT_BUILD: ${{ inputs.build }}
        INPUT_MIN_AGREEMENT: ${{ inputs.min-agreement }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_NAME: ${{ inputs.name }}
    - name: Say so if there is no verdict
      if: always()
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/.github/scripts/no-verdict.sh"
      env:
        INPUT_REPORT: ${{ steps.compare.outputs.report }}
    - if: always() && steps.compare.outputs.report != ''
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.compare.outputs.artifact }}
        path: ${{ steps.compare.outputs.report }}
        # A re-run replaces its own artifact. In a first run, two jobs with one name are an error.
        overwrite: ${{ github.run_attempt != '1' }}
