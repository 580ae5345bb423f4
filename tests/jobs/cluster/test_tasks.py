"""The tasks that run in a Dask worker."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from backbench.jobs.cluster import tasks


def test_a_machine_does_one_thing_at_a_time_without_dasks_settings(tmp_path, monkeypatch):
    """A lock on a file keeps out another thread just as it does another process."""

    def work():
        Path("busy").mkdir(), time.sleep(0.2), Path("busy").rmdir()
        return os.environ.get("MALLOC_TRIM_THRESHOLD_")

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    with ThreadPoolExecutor() as threads:
        both = [threads.submit(tasks.run_exclusively, work) for _ in range(2)]
    assert [future.result() for future in both] == [None, None]
