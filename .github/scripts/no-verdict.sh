#!/usr/bin/env bash
# Says that there is no verdict, if the job ended before `backbench ab` wrote its comparison.
source "$(dirname "$0")/common.sh"

if [ -n "$INPUT_REPORT" ] && [ -f "$INPUT_REPORT/comparison.json" ]; then
  exit 0
fi
text='## backbench: No verdict

The job failed, ran out of time or was cancelled before the comparison ended. Its log says which.'
echo "$text" >>"$GITHUB_STEP_SUMMARY"
# This is uploaded, so that in a re-run it replaces the comparison of the earlier attempt.
[ -z "$INPUT_REPORT" ] || echo "$text" >"$INPUT_REPORT/comparison.md"
