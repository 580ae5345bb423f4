"""A worker's main loop: one JSON request per line in, one JSON reply per line out."""

import contextlib
import ctypes
import dataclasses
import errno
import json
import os
import pkgutil
import queue
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, TextIO

_PR_SET_PDEATHSIG = 1
_OUT_OF_MEMORY = (
    *("bad_alloc", "bad allocation", "failed to allocate"),
    *("out of memory", "outofmemory", "out_of_memory", "allocation_failure"),
)


def serve(service_name: str, parent_pid: int) -> None:
    """Answer requests with the methods of `module:Class` until the parent goes away."""
    _die_first(parent_pid)
    # Runtimes print to standard output, so the pipes move to descriptors of their own.
    incoming = os.fdopen(os.dup(0), encoding="utf-8")
    outgoing = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    print(json.dumps({"result": os.getpid()}), file=outgoing, flush=True)

    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
    service = None
    while True:
        request = json.loads(requests.get())
        try:
            service = service or pkgutil.resolve_name(service_name)()
            result = getattr(service, request["method"])(**request["arguments"])
            reply = json.dumps({"result": result}, default=dataclasses.asdict)
        except Exception as error:
            traceback.print_exc()
            reply = json.dumps(_describe(error), default=str)
        print(reply, file=outgoing, flush=True)


def _listen(incoming: TextIO, requests: queue.SimpleQueue[str]) -> None:
    for line in incoming:
        requests.put(line)
    os._exit(0)  # the parent is gone; don't wait for a call that may never return


def _die_first(parent_pid: int) -> None:
    """On Linux, go with the parent even while suspended, and before it when memory runs out."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if not Path(f"/proc/{parent_pid}").exists():
            os._exit(0)
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def _describe(error: Exception) -> dict[str, Any]:
    message = " ".join(str(error).split()) or type(error).__name__
    if type(error).__name__ == "UnsupportedError":  # by name: NumPy may be what failed to import
        code = "unsupported"
    elif isinstance(error, MemoryError) or any(s in message.lower() for s in _OUT_OF_MEMORY):
        code = "out_of_memory"
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        code = "disk_full"
    else:
        code = "runtime_missing" if isinstance(error, ImportError) else "error"
    return {"error": code, "message": message, "filename": getattr(error, "filename", None)}
