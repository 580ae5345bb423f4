#!/usr/bin/env bash
# Stands in for the Python of actions/setup-python. Its `pip` installs nothing, and its environment's
# `backbench` hands each command to the test's own process, which has already imported everything.
if [ "${0##*/}" = backbench ]; then
  printf '%s\0' "$PWD" "$@" >"$TEST_REQUEST.arguments"
  "$TEST_PYTHON" -IS -c 'import os; print(dict(os.environ))' >"$TEST_REQUEST.environment"
  echo >&"$TEST_ASK"
  read -r code <&"$TEST_ANSWER"
  exit "$code"
elif [ "$2 $3" = "-m venv" ]; then
  mkdir -p "$4/bin" && ln -s "$0" "$4/bin/python" && ln -s "$0" "$4/bin/backbench"
elif [ "$2 $3" = "-m pip" ]; then
  printf '%s\n' "${@:4}" >"$TEST_REQUEST.pip"
else
  exec "$TEST_PYTHON" "$@"
fi
