"""Compiles loops with Numba, and spreads them over threads."""

import functools
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")
_WORTH_A_THREAD = 100_000  # elements; below this, waking a thread takes as long as the work
_CHUNKS = 3  # per thread, so that one that starts late or runs slowly does less

_threads = 1
_pool = ThreadPoolExecutor(1)

_compiler = functools.partial(numba.njit, error_model="numpy")
loop: Callable[[_F], _F] = _compiler(nogil=True, cache=True)
"""Compiles a loop over the tasks `first` to `last` on first use, and keeps the code on disk."""
approximate_loop: Callable[[_F], _F] = _compiler(nogil=True, cache=True, fastmath={"reassoc"})
"""Compiles a loop that may add floats in any order. It is for statistics, never for results."""
helper: Callable[[_F], _F] = _compiler(forceinline=True)


def use_threads(count: int) -> None:
    global _threads, _pool
    _threads, _pool = count, ThreadPoolExecutor(max(count - 1, 1))


def spread(function: Callable[..., _T], tasks: int, elements: int, *arguments: Any) -> list[_T]:
    """Run a loop's tasks in chunks on threads. `elements` is about how many values they touch."""
    parts = min(_threads, tasks, 1 + elements // _WORTH_A_THREAD)
    if not parts:
        return []
    if parts == 1:
        return [function(0, tasks, *arguments)]
    count = min(tasks, parts * _CHUNKS, 1 + elements // _WORTH_A_THREAD)
    chunks = iter(list(itertools.pairwise(tasks * n // count for n in range(count + 1))))

    def work() -> list[_T]:
        return [function(*chunk, *arguments) for chunk in chunks]

    pending = [_pool.submit(work) for _ in range(parts - 1)]
    results = work()
    return results + [part for job in pending if not job.cancel() for part in job.result()]
