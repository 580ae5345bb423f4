"""Collects what the workers say, for a bug report: the vendors' raw replies, and standard error."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from backbench_runners.replies import Reply, recording

_MOST_LOG_BYTES = 16 * 1024


@dataclass(frozen=True)
class Transcript:
    replies: list[Reply] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)
    """The end of the standard error of each worker that printed something."""


_open: list[Transcript] = []


@contextlib.contextmanager
def transcribing(transcript: Transcript) -> Iterator[None]:
    """Add to the transcript within the block. Where blocks are nested, the inner one gets it."""
    _open.append(transcript)
    try:
        with recording(transcript.replies):
            yield
    finally:
        _open.pop()


def is_wanted() -> bool:
    return bool(_open)


def keep_replies(replies: list[dict[str, Any]]) -> None:
    if _open:
        _open[-1].replies.extend(Reply(**reply) for reply in replies)


def keep_log(log: IO[bytes]) -> None:
    if not _open or log.closed:
        return
    start = log.seek(max(0, log.seek(0, os.SEEK_END) - _MOST_LOG_BYTES))
    if start:
        log.readline()  # what is left of a path that was cut could not be recognized as one
    if text := log.read().decode(errors="replace").strip():
        _open[-1].logs.append(text)
