"""Core ML, through coremltools."""

import importlib
import sys

# coremltools imports every framework that it can convert from, which would count as its memory.
_UNWANTED = {"torch", "tensorflow", "sklearn", "xgboost", "transformers"} - sys.modules.keys()
sys.modules.update(dict.fromkeys(_UNWANTED))  # type: ignore[arg-type]
try:
    importlib.import_module("coremltools")
finally:
    for _name in _UNWANTED:
        del sys.modules[_name]
