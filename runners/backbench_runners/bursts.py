"""A noisy neighbour, for `ab --calibrate`: it takes a core and streams memory, in bursts."""

import random
import threading
import time

from backbench_runners.anchor import AnchorService

_SPELL_S = (0.1, 2.0)


class BurstService:
    def start(self) -> None:
        threading.Thread(target=self._load, daemon=True).start()

    def _load(self) -> None:
        work = AnchorService()
        while True:
            until = time.monotonic() + random.uniform(*_SPELL_S)
            while time.monotonic() < until:
                work.block()
            time.sleep(random.uniform(*_SPELL_S))
