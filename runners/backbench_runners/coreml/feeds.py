"""The arrays that Core ML is given, which must outlive every prediction.

Core ML holds on to its inputs after `predict` returns, and lets go of them about a second later,
on a thread of its own and without the GIL. If that frees an array, Python crashes. So Core ML
only ever gets arrays that are never freed, and each sample is copied into them.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray


class InputBuffer:
    """The memory of one input. All its shapes share it, so many samples cost no more than one."""

    def __init__(self, dtype: str) -> None:
        self._memory: NDArray[Any] = np.empty(0, dtype)
        self._views: dict[tuple[int, ...], NDArray[Any]] = {}

    def fill(self, values: NDArray[Any]) -> NDArray[Any]:
        """Copy the values over the earlier ones, and return the array to give to Core ML."""
        if values.shape not in self._views:
            self._views[values.shape] = self._new_view(values)
        view = self._views[values.shape]
        np.copyto(view, values)
        return view

    def _new_view(self, values: NDArray[Any]) -> NDArray[Any]:
        if values.size > self._memory.size:
            # Outgrown memory can't be freed either. Doubling keeps its sum below the latest size.
            self._memory = np.empty(max(values.size, 2 * self._memory.size), self._memory.dtype)
        view = self._memory[: values.size].reshape(values.shape)
        # This reference is never given back, since Core ML's may outlast even the model.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(view))
        return view
