# The repository variables INTEL_GPU_RUNNER, MAC_RUNNER and NVIDIA_RUNNER hold those machines'
# runner labels. A machine without one is left out. CPU_RUNNER replaces GitHub's own.
# NIGHTLY_ISSUE and NIGHTLY_PAGES, set to `true`, turn on the issue and GitHub Pages.
name: Nightly
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
permissions:
  contents: write
  id-token: write
  issues: write
  pages: write
jobs:
  nightly:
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
            extras: coreml
          - name: nvidia
            runner: ${{ vars.NVIDIA_RUNNER || 'none' }}
            targets: tensorrt:cuda
            extras: tensorrt
        exclude:
          - machine: { runner: none }
    name: ${{ matrix.machine.name }}
    uses: ./.github/workflows/reusable-nightly.yml
    with:
      # A hosted runner leaves out action-dit-1b, whose weights alone take 4.5 GiB.
      scenarios: >-
        ${{ endsWith(matrix.machine.runner, '-latest') &&
        'action-dit-170m action-loop decoder minilm text-encoder text-to-image vae-decoder' ||
        'scenarios' }}
      suite: nightly
      machine: ${{ matrix.machine.name }}
      runs-on: ${{ matrix.machine.runner }}
      targets: ${{ matrix.machine.targets }}
      extras: ${{ matrix.machine.extras }}
      issue: ${{ vars.NIGHTLY_ISSUE == 'true' }}
      pages: ${{ vars.NIGHTLY_PAGES == 'true' }}
