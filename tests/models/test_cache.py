import os
import threading
import time
from collections import namedtuple
from pathlib import Path

import pytest

from backbench.errors import BackbenchError
from backbench.models.cache import Cache


def test_concurrent_users_build_an_entry_once(tmp_path):
    builds, seen = [], []

    def build(folder):
        builds.append(folder)
        time.sleep(0.2)
        (folder / "file").write_text("whole")

    def use():
        seen.append((Cache(tmp_path).get("kind", "key", "label", build) / "file").read_text())

    threads = [threading.Thread(target=use) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(builds), seen) == (1, ["whole"] * 4)


def test_a_damaged_entry_is_built_again(tmp_path):
    def get():
        return Cache(tmp_path).get("kind", "key", "", lambda f: (f / "a").write_text("whole")) / "a"

    os.truncate(get(), 2)
    assert get().read_text() == "whole"


def test_clearing_spares_a_running_run_and_other_files(tmp_path):
    cache = Cache(tmp_path)
    (tmp_path / "mine.txt").write_text("keep")
    cache.get("kind", "key", "", lambda folder: (folder / "a").write_text("12345"))
    with cache.lease(), pytest.raises(BackbenchError, match="a run is using the cache"):
        cache.clear()
    assert (cache.clear(), cache.entries()) == (5, [])
    assert (tmp_path / "mine.txt").read_text() == "keep"


def test_a_disk_too_small_is_refused_before_any_work(measure, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: namedtuple("Usage", "free")(2**30))
    with pytest.raises(BackbenchError, match=r"disk is too full.*needs about 4\d\d\d MiB"):
        measure("action-dit-1b")
    assert not Path("results").exists()
