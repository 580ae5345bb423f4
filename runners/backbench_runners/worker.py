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
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import UnionType
from typing import Any, Generic, TextIO, TypeVar, get_args, get_origin, get_type_hints

from backbench_runners.identity import pid_namespace
from backbench_runners.replies import Reply, recording

FORK_SERVICE = "backbench_runners.forking:ForkService"
WAIT_UNTIL_IDLE = "wait until idle"
"""A request that every worker answers. No method of a service can have this name."""
_IDLE_CHECK_S = 0.02
_MOST_IDLE_CHECKS = 100
_PR_SET_PDEATHSIG = 1
_NO_ERROR_DIALOGS = 0x0001 | 0x0002  # SEM_FAILCRITICALERRORS and SEM_NOGPFAULTERRORBOX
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
        kind = pkgutil.resolve_name(value["class"])
        hints = get_type_hints(kind)
        return kind(**{name: _decode(hints[name], one) for name, one in value["fields"].items()})
    return Path(value) if hint is Path else value


def _invoke(function: Any, request: dict[str, Any]) -> Any:
    signature = inspect.signature(function)
    given = signature.bind(*request["arguments"], **request["keywords"]).arguments
    return function(**{k: _decode(signature.parameters[k].annotation, v) for k, v in given.items()})


def serve(service_name: str) -> None:
    """Build the class `module:Class` from the first request, and call its methods for the rest."""
    is_fork_server = service_name == FORK_SERVICE
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if not is_fork_server:  # if memory runs out, a worker is to be killed before the parent
            with contextlib.suppress(OSError):
                Path("/proc/self/oom_score_adj").write_text("1000")
    elif sys.platform == "win32":
        ctypes.WinDLL("kernel32").SetErrorMode(_NO_ERROR_DIALOGS)  # a crash must wait for no click
        signal.signal(signal.SIGBREAK, signal.SIG_IGN)  # unlike Ctrl-C, it reaches every group
    # Runtimes print to standard output, so the pipes move to descriptors of their own.
    incoming = os.fdopen(os.dup(0), encoding="utf-8")
    outgoing = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    greeting = {"pid": os.getpid(), "namespace": pid_namespace()}
    # The new line ends whatever a wrapper has printed.
    print("\n" + json.dumps({"result": greeting}), file=outgoing, flush=True)

    service = None
    for line in incoming if is_fork_server else _in_background(incoming):
        request, raw = json.loads(line), list[Reply]()
        try:
            with recording(raw) if request.get("wants_replies") else contextlib.nullcontext():
                if service is None:
                    service, result = _invoke(pkgutil.resolve_name(service_name), request), None
                elif request["method"] == WAIT_UNTIL_IDLE:
                    result = wait_until_idle()
                else:
                    result = _invoke(getattr(service, request["method"]), request)
            answer = {"result": result, "replies": list(map(vars, raw))}
            reply = json.dumps(answer, default=dataclasses.asdict)
        except Exception as error:
            traceback.print_exc()
            reply = json.dumps(_describe(error) | {"replies": list(map(vars, raw))}, default=str)
        print(reply, file=outgoing, flush=True)


def _in_background(incoming: TextIO) -> Iterator[str]:
    """Read the requests in a thread, which ends the process as soon as the parent is gone."""
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in incoming:
            requests.put(line)
        os._exit(0)  # don't wait for a call that may never return

    threading.Thread(target=listen, daemon=True).start()
    return iter(requests.get, None)


def wait_until_idle() -> bool:
    """Wait until the runtime's threads have stopped spinning, and say whether they did."""
    for _ in range(_MOST_IDLE_CHECKS):
        used_s = time.process_time()
        time.sleep(_IDLE_CHECK_S)
        if time.process_time() - used_s < _IDLE_CHECK_S / 20:
            return True
    return False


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
