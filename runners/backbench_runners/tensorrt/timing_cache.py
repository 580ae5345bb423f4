"""Keeps the builder's timings of kernels, so that a later build need not repeat them."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Any

_DIGEST_BYTES = hashlib.sha256().digest_size


class TimingCache:
    """A file that builds share. It is replaced whole, so no build reads half of it.

    Of two builds that end in the same instant, one may lose its timings, which costs only time.
    """

    def __init__(self, folder: Path, made_by: object) -> None:
        """`made_by` is all that the timings hold for: the version, the GPU and the settings."""
        self._path = folder / f"{hashlib.sha256(repr(made_by).encode()).hexdigest()[:16]}.timings"

    def attach(self, config: Any) -> bool:
        """Give a builder's configuration the cache, and say whether it has earlier timings."""
        self._cache = self._stored(config)  # which must outlive the build
        if self._cache is not None and config.set_timing_cache(self._cache, False):
            return True
        self._cache = config.create_timing_cache(b"")
        config.set_timing_cache(self._cache, False)
        return False

    def save(self, config: Any) -> None:
        """Write this build's timings, with those that other builds have saved meanwhile."""
        timings = config.get_timing_cache()
        if (others := self._stored(config)) is not None:
            timings.combine(others, False)
        data, draft = bytes(timings.serialize()), self._path.with_suffix(f".{os.getpid()}")
        with contextlib.suppress(OSError):  # the engine is good without it
            try:
                draft.write_bytes(hashlib.sha256(data).digest() + data)
                draft.replace(self._path)
            finally:
                draft.unlink(missing_ok=True)

    def _stored(self, config: Any) -> Any:
        """Read the file. One that is missing or damaged gives None."""
        try:
            content = self._path.read_bytes()
        except OSError:
            return None
        digest, data = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        is_whole = hashlib.sha256(data).digest() == digest
        return config.create_timing_cache(data) if is_whole else None
