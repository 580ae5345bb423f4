"""Keeps fork servers from one command to the next, so that each runtime is imported only once.

A command ends its servers. Hundreds of tests would then spend most of their time on the same
imports. Each worker is still a new process, forked from a server that has run no model.
"""

import contextlib
import os
import sys
import threading
from pathlib import Path

from backbench.measure import fork_server

_MOST = 8
_CHANGES_WITH_EACH_TEST = "PYTEST_CURRENT_TEST"
_kept = {}


@contextlib.contextmanager
def reused():
    # Any other path holds code that a test has written, and may write again.
    is_plain = os.environ.get("PYTHONPATH") in (None, str(Path(__file__).parent))
    if not is_plain or threading.current_thread() is not threading.main_thread():
        yield
        return
    current = os.environ.pop(_CHANGES_WITH_EACH_TEST, "")
    with fork_server.preloading():
        running = fork_server._servers.running
        running.update(_kept)
        _kept.clear()
        try:
            yield
        finally:
            os.environ[_CHANGES_WITH_EACH_TEST] = current
            idle = [key for key, one in running.items() if one.is_needed and not one.workers]
            own = [key for key in idle if key[0] == sys.executable]
            _kept.update({key: running.pop(key) for key in own[-_MOST:]})


def end():
    while _kept:
        _kept.popitem()[1].close()
