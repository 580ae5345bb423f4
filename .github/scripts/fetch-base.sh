#!/usr/bin/env bash
# Makes the merge base available in a shallow checkout, with the Git LFS objects of both sides.
# No other branch is fetched, so the results branch costs nothing.
source "$(dirname "$0")/common.sh"

head=$(git rev-parse --verify --quiet HEAD) ||
  fail "There is no checkout here; put actions/checkout before this action."
[ -n "$INPUT_BASE_REF" ] || fail "This event has no pull request; set the input 'base-ref'."
if has_stored_token; then
  warn "The checkout keeps a token where the pull request's code can read it; give actions/checkout 'persist-credentials: false'."
fi

# A shallow history can give the wrong merge base. So find it in a copy that has every commit
# of both sides and none of their files.
remote=$(git remote get-url origin)
commits=$(new_folder)
git init --quiet "$commits"
git -C "$commits" remote add origin "$remote"
(cd "$commits" && with_token git fetch --quiet --no-tags --filter=tree:0 origin -- \
  "$head" "${INPUT_BASE_REF#origin/}:refs/base") ||
  fail "Could not fetch the base; check the input 'base-ref', and that the token has 'contents: read'."
base=$(git -C "$commits" merge-base "$head" refs/base) ||
  fail "The base shares no history with this commit."

if ! git merge-base --is-ancestor "$base" "$head" 2>/dev/null; then
  between=$(git -C "$commits" rev-list --count --ancestry-path "$base..$head")
  with_token git fetch --quiet --no-tags --no-filter --no-recurse-submodules \
    --depth=$((between + 1)) origin "$head"
fi
fetch_lfs "$base" "$head"
git update-ref refs/merge-base "$base" # the comment calls the base by this name
