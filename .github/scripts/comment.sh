#!/usr/bin/env bash
# Fetches the recent history, and posts the comparisons that were downloaded.
source "$(dirname "$0")/common.sh"

split args "$INPUT_ARGS"
mkdir -p "$INPUT_SCRATCH/comparisons" "$INPUT_SCRATCH/history"
if [ "$INPUT_HISTORY" != 0 ]; then
  sync_records "$INPUT_SCRATCH/history" --no-push --latest "$INPUT_HISTORY" ||
    warn "The results branch could not be read, so the comment shows no history."
fi
GITHUB_TOKEN=$INPUT_TOKEN "$INPUT_BIN/backbench" comment "$INPUT_SCRATCH/comparisons" \
  --results "$INPUT_SCRATCH/history" "${words[@]}"
