#!/usr/bin/env bash
# Measures the checkout against its base. The exit code is that of `backbench ab`.
source "$(dirname "$0")/common.sh"

scratch=$(new_folder)
mkdir "$scratch/report"
output report "$scratch/report"
output artifact "comparison-$(artifact_name "$INPUT_NAME")"

split_scenarios
split args "$INPUT_ARGS"
# With exec, the signal that cancels the job reaches backbench, which then stops its workers.
exec "$INPUT_BIN/backbench" ab --base-ref merge-base --results "$scratch/results" \
  ${INPUT_BUILD:+"--build=$INPUT_BUILD"} \
  ${INPUT_MIN_AGREEMENT:+"--min-agreement=$INPUT_MIN_AGREEMENT"} \
  "${words[@]}" --report "$scratch/report" --summary "$GITHUB_STEP_SUMMARY" -- "${scenarios[@]}"
