# shellcheck shell=bash
# What the steps of the actions and of the nightly workflow share. A step gets its inputs as
# variables named INPUT_*, never in its text. The scripts keep to bash 3.2, which macOS has.
set -eo pipefail

fail() {
  echo "::error title=backbench::$1"
  exit 2
}

warn() {
  echo "::warning title=backbench::$1"
}

output() {
  echo "$1=$2" >>"$GITHUB_OUTPUT"
}

# Print the path of a new, empty folder outside the checkout.
new_folder() {
  mktemp -d "${RUNNER_TEMP//\\//}/backbench.XXXXXX"
}

# Print a text with a dash for each character that an artifact's name may not have.
artifact_name() {
  printf '%s' "$1" | tr '":<>|*?\\/\r\n' '-'
}

# split NAME TEXT: set the array `words` to the words of an input. Quotes work as in a shell,
# but nothing is expanded or run.
split() {
  local file word program='import os, shlex, sys
sys.stdout.buffer.write(b"".join(os.fsencode(w) + b"\0" for w in shlex.split(os.environ["TEXT"])))'
  words=()
  [ -n "$2" ] || return 0
  file=$(new_folder)/words
  TEXT=$2 "$INPUT_BIN/python" -I -c "$program" >"$file" 2>/dev/null ||
    fail "The input '$1' has a quote that is not closed, or ends in a backslash."
  while IFS= read -r -d '' word; do words+=("$word"); done <"$file"
}

# Set the array `scenarios`. With none, backbench would measure its own default suite.
split_scenarios() {
  split scenarios "$INPUT_SCENARIOS"
  scenarios=("${words[@]}")
  [ ${#scenarios[@]} -gt 0 ] || fail "The input 'scenarios' is empty; name a scenario, a folder or a model."
}

has_stored_token() {
  git config --get-urlmatch http.extraheader "$GITHUB_SERVER_URL/" | grep -i '^authorization:' >/dev/null
}

# Run a command whose git may reach this repository. The token is in that command's environment
# alone, and is never written to a file.
with_token() {
  local encoded index=${GIT_CONFIG_COUNT:-0}
  if [ -z "$INPUT_TOKEN" ] || has_stored_token; then # GitHub refuses a second such header
    GIT_TERMINAL_PROMPT=0 "$@"
    return
  fi
  encoded=$(printf 'x-access-token:%s' "$INPUT_TOKEN" | base64 | tr -d '\r\n')
  echo "::add-mask::$encoded"
  (
    export GIT_TERMINAL_PROMPT=0 GIT_CONFIG_COUNT=$((index + 1))
    export "GIT_CONFIG_KEY_$index=http.$GITHUB_SERVER_URL/.extraheader"
    export "GIT_CONFIG_VALUE_$index=Authorization: Basic $encoded"
    "$@"
  )
}

# fetch_lfs COMMIT...: download these commits' Git LFS objects, and put HEAD's in the checkout.
fetch_lfs() {
  git grep --quiet --fixed-strings filter=lfs "$@" -- ':(top,glob)**/.gitattributes' || return 0
  if ! git lfs version >/dev/null 2>&1; then
    warn "The repository uses Git LFS, and this runner has no git-lfs. Install it if a model or its data is in LFS."
    return 0
  fi
  git lfs install --local --skip-repo
  with_token git lfs fetch ${INPUT_LFS_INCLUDE:+"--include=$INPUT_LFS_INCLUDE"} origin "$@"
  git lfs checkout
}

# sync_records FOLDER ARGUMENT...: run `backbench sync` with the results branch, outside the checkout.
sync_records() (
  cd "$(new_folder)" && git init --quiet &&
    with_token "$INPUT_BIN/backbench" sync --remote "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
      --branch "$INPUT_RESULTS_BRANCH" --results "$@"
)
