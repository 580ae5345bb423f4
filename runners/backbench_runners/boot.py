"""Starts a worker under any interpreter: `python -P boot.py SERVICE PARENT_PID`.

Only this package is lent to that interpreter. Putting the package's parent folder on the path
would lend it the parent's NumPy and runtimes too.
"""

import importlib
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    spec = importlib.util.spec_from_file_location(
        "backbench_runners", Path(__file__).with_name("__init__.py")
    )
    assert spec and spec.loader
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    importlib.import_module("backbench_runners.worker").serve(sys.argv[1], int(sys.argv[2]))
