"""Finds a failed compile for the Neural Engine in what the worker has printed.

Core ML then loads the model all the same and runs it elsewhere, and only a message tells of it.
A worker's standard output and error both go to one file, which it can read back.
"""

import contextlib
import ctypes
import os
import re
import sys
from collections.abc import Iterator

from backbench_runners.replies import replayable

_FAILURE = re.compile(
    r"ANECCompile\w*\(.*\) failed|failed to (compile|load) ANE model|MILCompiler?ForANE error"
    r"|ANECF error",
    re.IGNORECASE,
)
_PATH = re.compile(r"(file://)?/[^()=\n]*[^()=\s]")
_LOG_PREFIX = re.compile(r"^\d{4}-\d\d-\d\d [^\]]*\] ")  # the time, the program and its ids
_LONGEST_QUOTE = 200
_STANDARD_ERROR = 2
_sections: list[tuple["CompileLog", int, int]] = []
"""Where each model of this process has had the log to itself: from which byte, and up to which."""


class CompileLog:
    """One model's view of the log. It leaves out what a pipeline's other models have caused."""

    @contextlib.contextmanager
    def own_section(self) -> Iterator[None]:
        start = _size()
        try:
            yield
        finally:
            _sections.append((self, start, _size()))

    def failures(self) -> list[str]:
        """List the lines that tell of a failed compile, without paths."""
        log = bytearray(_read())
        for owner, start, end in reversed(_sections):
            if owner is not self:
                del log[start:end]
        lines = filter(_FAILURE.search, log.decode(errors="replace").splitlines())
        return [_PATH.sub("...", _LOG_PREFIX.sub("", line)).strip() for line in lines]


@replayable("coreml compile failures")
def warning(lines: list[str]) -> str | None:
    """Word the first failure among a log's lines for the case's row."""
    if not (line := next(filter(_FAILURE.search, lines), None)):
        return None
    return f"a compile for the Neural Engine failed: {line[:_LONGEST_QUOTE]}"


def _size() -> int:
    if sys.platform != "win32":
        ctypes.CDLL(None).fflush(None)  # C buffers its standard output where that is a file
    return os.fstat(_STANDARD_ERROR).st_size


def _read() -> bytes:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # a wrapper may have put a pipe in the file's place
            return os.pread(_STANDARD_ERROR, _size(), 0)
    return b""
