"""Makes each Python of the base's build import the base's code in place of the checkout's.

An editable install leads to the user's checkout from any folder. This file is copied to a folder
on PYTHONPATH as sitecustomize.py, which Python imports when it starts. It also logs the modules
that were imported and the checkout's files that were opened. Any Python from 3.8 on may run it.
"""

from __future__ import annotations

import importlib.util
import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_CHECKOUT = os.environ.get("BACKBENCH_CHECKOUT", "")
_TREE = os.environ.get("BACKBENCH_TREE", "")


def _log(path: str) -> None:
    try:
        with open(os.path.join(_FOLDER, f"{os.getpid()}.log"), "ab") as file:
            file.write(os.fsencode(path) + b"\0")
    except OSError:
        pass  # the process has outlived the base's tree


def _in_checkout(path: str) -> str | None:
    """Spell a path from the checkout's root, if it is there. The cache may be there too."""
    real = os.path.realpath(path) + os.sep
    folded = os.path.normcase(real)
    if folded.startswith(os.path.normcase(os.path.dirname(_TREE) + os.sep)):
        return None
    if folded.startswith(os.path.normcase(_CHECKOUT + os.sep)):
        return real[len(_CHECKOUT) + 1 : -1]
    return None


def _in_base(path: str) -> str:
    """Give the base's version of a path in the checkout, or else the path itself."""
    name = _in_checkout(path)
    if name is None or not os.path.exists(os.path.join(_TREE, name)):
        return path
    return os.path.normpath(os.path.join(_TREE, name))


class _Finder:
    """Asks the other finders for a module, and swaps the file if it is the checkout's."""

    def __init__(self) -> None:
        self._asking: set[str] = set()

    def find_spec(self, name: str, *details: object) -> object:
        if name in self._asking:  # another finder that asks the others has come back to us
            return None
        self._asking.add(name)
        try:
            askers = (getattr(finder, "find_spec", None) for finder in list(sys.meta_path))
            spec = next(filter(None, (ask(name, *details) for ask in askers if ask)), None)
        finally:
            self._asking.discard(name)
        if spec and spec.has_location:
            if (old := _in_base(spec.origin)) != spec.origin:
                return importlib.util.spec_from_file_location(name, old) or spec
            _log(spec.origin)
        return spec


def _watch(event: str, details: tuple[object, ...]) -> None:
    if event == "open" and isinstance(details[0], (str, bytes, os.PathLike)):
        try:
            path = os.fsdecode(details[0])
            if _in_checkout(path) is not None:
                _log(os.path.abspath(path))
        except (OSError, ValueError):
            pass  # the call that is being watched reports it


def _start() -> None:
    _log("")
    sys.path[:] = [_in_base(path) for path in sys.path if os.path.abspath(path) != _FOLDER]
    sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
    sys.addaudithook(_watch)
    # This file hides any sitecustomize of the environment's own, which must run too.
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    else:
        sys.modules[__name__] = this


if __name__ == "sitecustomize" and _CHECKOUT and _TREE:
    _start()
