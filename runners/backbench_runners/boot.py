"""Starts a worker under any interpreter: `python boot.py SERVICE TOKEN`.

Only this package is lent to that interpreter. Putting the package's parent folder on the path
would lend it the parent's NumPy and runtimes too. The token marks the process as this worker.

This file keeps to syntax that every Python reads, so that an old one can say that it is too old.
"""

import os
import sys

OLDEST_PYTHON = (3, 10)


def main():  # type: () -> None
    # Python puts this folder on the path, where its `onnxruntime` would hide the real one.
    folder = os.path.dirname(os.path.realpath(__file__))
    if sys.path and os.path.realpath(sys.path[0]) == folder:
        del sys.path[0]
    if sys.version_info < OLDEST_PYTHON:
        _refuse()

    import importlib.util

    spec = importlib.util.spec_from_file_location(
        "backbench_runners", os.path.join(folder, "__init__.py")
    )
    assert spec and spec.loader
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    importlib.import_module("backbench_runners.worker").serve(sys.argv[1])


def _refuse():  # type: () -> None
    import json

    message = "{} is Python {}.{}, and a worker needs Python {}.{} or newer".format(
        sys.executable, sys.version_info[0], sys.version_info[1], *OLDEST_PYTHON
    )
    sys.stdout.write('\n{"error": "error", "message": ' + json.dumps(message) + "}\n")
    sys.exit(1)


if __name__ == "__main__":
    main()
