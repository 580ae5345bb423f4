"""The anchor: fixed work timed among every run's rounds, to tell a slow machine from a slow model.

Stored runs are compared through it, so changing the work means changing `NAME`.
"""

import random
import threading
import time

import numpy as np

from backbench_runners.timing import time_calls

NAME = "matmul-256+stream-16mib"
_BURST_S = (0.1, 2.0)


class AnchorService:
    def __init__(self) -> None:
        self._matrix = np.full((256, 256), 0.5, np.float32)
        self._product = np.empty_like(self._matrix)
        self._stream = np.ones(4 * 2**20, np.float32)

    def _work(self) -> None:
        for _ in range(4):
            np.matmul(self._matrix, self._matrix, out=self._product)
        np.negative(self._stream, out=self._stream)

    def time_work(self) -> list[int]:
        self._work()
        return time_calls(self._work, duration_ns=10**9, max_calls=3)


class BurstService:
    """Keeps a core and the memory bus busy in random bursts, for `ab --calibrate`."""

    def start(self) -> None:
        threading.Thread(target=self._keep_busy, daemon=True).start()

    def _keep_busy(self) -> None:
        work = AnchorService()
        while True:
            until = time.monotonic() + random.uniform(*_BURST_S)
            while time.monotonic() < until:
                work.time_work()
            time.sleep(random.uniform(*_BURST_S))
