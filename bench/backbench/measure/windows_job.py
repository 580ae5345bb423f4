"""On Windows, a job object ends a worker, even a suspended one, when this process ends."""

import ctypes
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_EXTENDED_LIMIT_INFORMATION = 9
_KILL_ON_JOB_CLOSE = 0x2000
_SET_QUOTA_AND_TERMINATE = 0x0100 | 0x0001


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION on 64-bit Windows: 144 bytes, with the flags at 16."""

    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", ctypes.c_uint32),
        ("rest", ctypes.c_byte * 124),
    )


if sys.platform == "win32":

    @functools.cache
    def _kernel() -> Any:
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = ctypes.c_void_p
        return kernel

    @contextmanager
    def holding(pid: int) -> Iterator[None]:
        """Keep a process in a job of its own, which ends it when the block or this process ends.

        Workers can't share a job. A virtual environment's launcher has put each into a job
        already, and Windows then admits it only to an empty one.
        """
        kernel, limits = _kernel(), _Limits(flags=_KILL_ON_JOB_CLOSE)
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        try:
            if not kernel.SetInformationJobObject(
                job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
            ):
                raise ctypes.WinError(ctypes.get_last_error())
            # This fails for a worker that has ended already, which its next reply will show.
            process = ctypes.c_void_p(kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
            kernel.AssignProcessToJobObject(job, process)
            kernel.CloseHandle(process)
            yield
        finally:
            kernel.CloseHandle(job)

else:

    @contextmanager
    def holding(pid: int) -> Iterator[None]:
        """Do nothing, since on other systems a worker ends with its parent by itself."""
        yield
