# The repository variables INTEL_GPU_RUNNER, MAC_RUNNER and NVIDIA_RUNNER hold those machines'
# runner labels. A machine without one is left out. CPU_RUNNER replaces GitHub's own.
name: Nightly
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
permissions:
  contents: read
concurrency: nightly
env:
  BACKBENCH: . # in another project: the wheel or git URL that you install backbench from
  SCENARIOS: scenarios
defaults:
  run:
    shell: bash
jobs:
  measure:
    strategy:
      fail-fast: false
      matrix:
        machine:
          - name: cpu
            runner: ${{ vars.CPU_RUNNER || 'ubuntu-latest' }}
            targets: onnxruntime:cpu,openvino:cpu
          - name: intel-gpu
            runner: ${{ vars.INTEL_GPU_RUNNER || 'none' }}
            targets: openvino:gpu
          - name: mac
            runner: ${{ vars.MAC_RUNNER || 'none' }}
            targets: coreml:ane,coreml:gpu
            extra: "[coreml]"
          - name: nvidia
            runner: ${{ vars.NVIDIA_RUNNER || 'none' }}
            targets: tensorrt:cuda
            extra: "[tensorrt]"
        exclude:
          - machine: { runner: none }
    name: ${{ matrix.machine.name }}
    runs-on: ${{ matrix.machine.runner }}
    timeout-minutes: 300
    env:
      BACKBENCH_MACHINE: ${{ matrix.machine.name }} # a hosted runner's own name changes every night
      EXTRA: ${{ matrix.machine.extra }}
      TARGETS: ${{ matrix.machine.targets }}
    steps:
      - uses: actions/checkout@v7
        with:
          lfs: true
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install "$BACKBENCH$EXTRA"
      - run: backbench run "$SCENARIOS" --suite nightly --target "$TARGETS" --strict
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: results-${{ matrix.machine.name }}
          path: results/*.jsonl

  record:
    needs: measure
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install "$BACKBENCH"
      - uses: actions/download-artifact@v8
        with:
          pattern: results-*
          merge-multiple: true
          path: results
      - run: backbench sync --branch benchmark-results
      - run: backbench trend --output site --summary "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site

  publish:
    needs: record
    if: ${{ !cancelled() && needs.record.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v5
