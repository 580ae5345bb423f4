"""Keeps fork servers from one command to the next, so that each runtime is imported only once.

A command ends its servers. Hundreds of tests would then spend most of their time on the same
imports. Each worker is still a new process, forked from a server that has run no model.
"""

import contextlib
import os
import sys
import threading
from pathlib import Path
from unittest import mock

from backbench.measure import fork_server
from backbench.measure.probe import Runtime

_MOST = 16
_MOST_OF_DOUBLES = 4
"""A double has a server for each of its settings. Those must not push out the others."""
_SUPPORT = Path(__file__).parent
_EXAMPLES = _SUPPORT.parents[1] / "examples"
_READ_BY_NO_WORKER = ("PYTEST_CURRENT_TEST", "GIT_CONFIG_", "GITHUB_", "DASK_")
_DOUBLES = "doubles."
_WITHOUT_HARDWARE = (_DOUBLES, "backbench_runners.npu.")
_CONVERTERS = "backbench."
_EMULATOR = ["backbench_runners.npu.program", "onnxruntime", "started_numba"]
_LATE_IMPORTS = {
    "backbench_runners.npu.runner": _EMULATOR,
    "backbench.backends.npu.service": _EMULATOR,
    "backbench.backends.coreml.convert.service": ["coremltools.optimize.coreml"],
    "backbench.models.convert.service": ["onnxruntime"],
    "doubles.nvidia": ["onnxruntime"],
}
"""For a module, those that each of its workers would go on to import."""
_kept = {}
"""The idle servers, with the one that was used last at the end."""
_preloading, _preload, _release = fork_server.preloading, fork_server.preload, fork_server.release
_start = Runtime.start
_keeper = threading.main_thread().name
"""Part of the name of the one thread that keeps servers. A server ends with its thread."""


def always(thread_name=_keeper):
    """Give a patch under which all work that may have fork servers uses the kept ones."""
    global _keeper
    _keeper = thread_name

    @contextlib.contextmanager
    def preloading():
        with _preloading(), reused():
            yield

    return mock.patch.object(fork_server, "preloading", preloading)


@contextlib.contextmanager
def reused():
    if _code_folders() is None or not _is_keeper():
        yield
        return
    with (
        _preloading(),
        mock.patch.multiple(fork_server, preload=_preload_or_reuse, release=_release_unless_own),
        mock.patch.object(Runtime, "start", _start_forked),
    ):
        try:
            yield
        finally:
            running = fork_server._servers.running
            idle = [key for key, one in running.items() if one.is_needed and not one.workers]
            _kept.update({key: running.pop(key) for key in idle if key[0] == sys.executable})
            doubles = [key for key in _kept if _has_double(key[1])]
            others = [key for key in _kept if key not in doubles]
            for key in doubles[:-_MOST_OF_DOUBLES] + others[:-_MOST]:
                _kept.pop(key).close()


def end():
    while _kept:
        _kept.popitem()[1].close()


def _preload_or_reuse(python, modules):
    if not _can_keep(python):
        return _preload(python, modules)
    modules = [*modules, *(late for one in modules for late in _LATE_IMPORTS.get(one, ()))]
    if modules[0].startswith(_CONVERTERS) or _has_double(modules):
        modules.insert(0, "rare_collections")
    with _usual_environment(modules):
        if (key := fork_server._key(python, modules)) in _kept:
            fork_server._servers.running[key] = _kept.pop(key)
        return _preload(python, modules)


def _release_unless_own(python, modules):
    if not _can_keep(python):
        _release(python, modules)


def _start_forked(runtime, limits, *, preloaded=True):
    """Fork the workers that build or read memory too, and all that have no driver to start."""
    has_no_driver = runtime.runner.startswith(_WITHOUT_HARDWARE)
    return _start(runtime, limits, preloaded=preloaded or has_no_driver)


def _has_double(modules):
    return any(module.startswith(_DOUBLES) for module in modules)


@contextlib.contextmanager
def _usual_environment(modules):
    """Leave out what a server would never read, since each difference starts another server."""
    usual = {
        name: text for name, text in os.environ.items() if not name.startswith(_READ_BY_NO_WORKER)
    }
    if not _has_double(modules):
        usual.pop("DOUBLE", None)
        usual["BACKBENCH_CACHE"] = os.devnull  # a worker that did open the cache would fail
    usual["PYTHONPATH"] = os.pathsep.join(map(str, _code_folders()))
    with mock.patch.object(os, "environ", usual):
        yield


def _code_folders():
    """List a server's PYTHONPATH, or give None if it holds code that a test may write again."""
    named = map(Path, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    folders = [folder for folder in named if not _has_only_metadata(folder)]
    if all(folder == _SUPPORT or _EXAMPLES in folder.parents for folder in folders):
        return list(dict.fromkeys([_SUPPORT, *folders]))
    return None


def _has_only_metadata(folder):
    return {path.suffix for path in folder.glob("*")} == {".dist-info"}


def _can_keep(python):
    is_own = python == sys.executable and sys.platform == "linux"
    return is_own and _is_keeper() and _code_folders() is not None


def _is_keeper():
    return _keeper in threading.current_thread().name
