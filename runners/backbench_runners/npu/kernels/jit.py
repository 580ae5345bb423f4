"""Compiles loops with Numba, and spreads them over threads."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")
_WORTH_A_THREAD = 100_000  # elements; below this, waking a thread takes as long as the work
_STRETCHES = 3  # per thread, so that one that starts late or runs slowly does less

_threads = 1
_pool = ThreadPoolExecutor(1)


def loop(function: _F) -> _F:
    """A loop over the tasks `first` to `last`, compiled on first use and kept on disk."""
    return cast(_F, numba.njit(nogil=True, cache=True, error_model="numpy")(function))


def approximate_loop(function: _F) -> _F:
    """Like `loop`, but free to add floats in any order. It is for statistics, never for results."""
    options = {"nogil": True, "cache": True, "error_model": "numpy", "fastmath": {"reassoc"}}
    return cast(_F, numba.njit(**options)(function))


def helper(function: _F) -> _F:
    return cast(_F, numba.njit(forceinline=True, error_model="numpy")(function))


def use_threads(count: int) -> None:
    global _threads, _pool
    _threads, _pool = count, ThreadPoolExecutor(max(count - 1, 1))


def thread_count() -> int:
    return _threads


def spread(function: Callable[..., _T], tasks: int, elements: int, *arguments: Any) -> list[_T]:
    """Let the threads take stretches of the tasks, which together touch about `elements` values."""
    parts = min(_threads, tasks, 1 + elements // _WORTH_A_THREAD)
    if not parts:
        return []
    if parts == 1:
        return [function(0, tasks, *arguments)]
    count = min(tasks, parts * _STRETCHES, 1 + elements // _WORTH_A_THREAD)
    stretches = iter(list(itertools.pairwise(tasks * n // count for n in range(count + 1))))

    def work() -> list[_T]:
        return [function(*stretch, *arguments) for stretch in stretches]

    pending = [_pool.submit(work) for _ in range(parts - 1)]
    results = work()
    return results + [one for future in pending if not future.cancel() for one in future.result()]
