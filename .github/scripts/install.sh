#!/usr/bin/env bash
# Installs the backbench that these scripts came with, into a virtual environment of its own.
# PATH is left as it is.
source "$(dirname "$0")/common.sh"

python=${INPUT_PYTHON:-$(command -v python3 || command -v python || true)}
[ -n "$python" ] || fail "There is no Python on PATH; set the input 'python-version'."
# Git for Windows' bash has -W, which prints a path that Python can read.
project=$(cd "$(dirname "$0")/../.." && { pwd -W 2>/dev/null || pwd; })

# pip only warns of an extra that doesn't exist.
known=$(sed -n '/^\[project.optional-dependencies\]/,/^$/s/ = .*//p' "$project/pyproject.toml" | xargs)
IFS=$', \n' read -r -d '' -a named <<<"$INPUT_EXTRAS" || true
extras=
for extra in "${named[@]}"; do
  [ -n "$extra" ] || continue
  [[ " $known " == *" $extra "* ]] || fail "backbench has no extra '$extra'; expected one of: $known"
  extras+=${extras:+,}$extra
done

# With -I, a venv.py or pip.py in the checkout is not imported.
scratch=$(new_folder)
# Outside GitHub's own images, setup-python's build may need the library path that we don't set.
"$python" -I -m venv "$scratch/venv" ||
  fail "This Python can't make a virtual environment. On a self-hosted runner or in a container, put actions/setup-python before this step, and set the input 'python-version' to ''."
INPUT_BIN=$scratch/venv/bin
[ -d "$INPUT_BIN" ] || INPUT_BIN=$scratch/venv/Scripts
split packages "$INPUT_PACKAGES"
"$INPUT_BIN/python" -I -m pip install --quiet --disable-pip-version-check \
  "$project${extras:+[$extras]}" "${words[@]}"

output scratch "$scratch"
output bin "$INPUT_BIN"
output backbench "$INPUT_BIN/backbench"
