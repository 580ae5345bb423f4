"""A worker's main loop: one JSON request per line in, one JSON reply per line out."""

import contextlib
import ctypes
import dataclasses
import errno
import inspect
import json
import os
import pkgutil
import queue
import signal
import sys
import threading
import traceback
from pathlib import Path
from types import UnionType
from typing import Any, Generic, TextIO, TypeVar, get_args, get_origin

_PR_SET_PDEATHSIG = 1
_OUT_OF_MEMORY = (
    *("bad_alloc", "bad allocation", "failed to allocate"),
    *("out of memory", "outofmemory", "out_of_memory", "allocation_failure"),
)


_S = TypeVar("_S")


@dataclasses.dataclass(frozen=True)
class Service(Generic[_S]):
    """Names, as `module:Class`, a service whose imports are too heavy for the parent."""

    name: str


def encode(value: Any) -> Any:
    """Turn an argument that JSON lacks into one that it has. `_decode` undoes this."""
    if not dataclasses.is_dataclass(value):
        return str(value)
    return {"class": f"{type(value).__module__}:{type(value).__name__}", "fields": vars(value)}


def _decode(hint: Any, value: Any) -> Any:
    """Rebuild an argument from JSON by its annotation alone, so that users' text stays text."""
    if value is None:
        return None
    if isinstance(hint, UnionType):
        return _decode(get_args(hint)[0], value)
    if get_origin(hint) is list:
        return [_decode(get_args(hint)[0], item) for item in value]
    if dataclasses.is_dataclass(hint):
        return pkgutil.resolve_name(value["class"])(**value["fields"])
    return Path(value) if hint is Path else value


def _invoke(function: Any, request: dict[str, Any]) -> Any:
    signature = inspect.signature(function)
    given = signature.bind(*request["arguments"], **request["keywords"]).arguments
    return function(**{k: _decode(signature.parameters[k].annotation, v) for k, v in given.items()})


def serve(service_name: str, parent_pid: int) -> None:
    """Build the class `module:Class` from the first request, and call its methods for the rest."""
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
            if service is None:
                service, result = _invoke(pkgutil.resolve_name(service_name), request), None
            else:
                result = _invoke(getattr(service, request["method"]), request)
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
    """On Linux, ask to be killed when the parent ends, and before it if memory runs out."""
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
