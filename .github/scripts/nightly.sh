#!/usr/bin/env bash
# Runs the step of the nightly workflow that its argument names.
source "$(dirname "$0")/common.sh"

results=$INPUT_SCRATCH/results
[ -z "$INPUT_HF_TOKEN" ] || export HF_TOKEN=$INPUT_HF_TOKEN

case $1 in
prepare)
  output machine "$(artifact_name "$INPUT_MACHINE")"
  ;;
lfs)
  fetch_lfs HEAD
  ;;
build)
  exec bash -eo pipefail -c "$INPUT_BUILD"
  ;;
measure)
  split_scenarios
  split args "$INPUT_ARGS"
  export BACKBENCH_MACHINE=$INPUT_MACHINE # a hosted runner's own name changes every night
  exec "$INPUT_BIN/backbench" run ${INPUT_TARGETS:+"--target=$INPUT_TARGETS" --strict} \
    ${INPUT_SUITE:+"--suite=$INPUT_SUITE"} "${words[@]}" --results "$results" -- "${scenarios[@]}"
  ;;
push)
  sync_records "$results" --latest 0
  ;;
fetch)
  sync_records "$results" --no-push
  ;;
trend)
  split trend-args "$INPUT_ARGS"
  [ "$INPUT_ISSUE" != true ] || words+=(--issue)
  GITHUB_TOKEN=$INPUT_TOKEN "$INPUT_BIN/backbench" trend "${words[@]}" --results "$results" \
    --output "$INPUT_SCRATCH/site" --summary "$GITHUB_STEP_SUMMARY"
  ;;
*)
  fail "There is no step '$1'."
  ;;
esac
