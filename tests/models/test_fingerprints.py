"""The cache goes by content, and hashes a large file in full only after something touched it."""

import hashlib
import json
import os
import random
import shutil
import sys
from pathlib import Path
from unittest import mock

import huggingface_hub
import pytest

from backbench.models import fingerprints
from backbench.models.cache import Cache
from backbench.models.hub import Repository
from backbench.models.hub_address import HubAddress

CONTENT = random.Random(0).randbytes(5 * 2**20)
UNSAMPLED = 10_000
needs_ctime = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no time of change")


def alter(path, offset):
    """Flip a byte, and put the file's times back."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes([CONTENT[offset] ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def entry(root, size=None):
    """Return an entry's file, and whether it had to be built."""
    build = mock.Mock(side_effect=lambda folder: (folder / "w").write_bytes(CONTENT[:size]))
    return Cache(Path(root)).get("kind", "key", "", build) / "w", build.called


@pytest.fixture
def full_hashes(monkeypatch):
    monkeypatch.setattr(hashlib, "file_digest", spy := mock.Mock(wraps=hashlib.file_digest))
    return spy


@needs_ctime
@pytest.mark.parametrize("size", [20_000, None])
def test_damage_that_keeps_the_size_and_time_is_caught(size):
    alter(entry("a", size)[0], UNSAMPLED)
    path, was_built = entry("a", size)
    assert was_built and path.read_bytes() == CONTENT[:size]


def test_a_copied_or_touched_entry_is_hashed_once_and_kept(full_hashes):
    entry("a")
    assert not entry("a")[1] and full_hashes.call_count == 1
    shutil.copytree("a", "b", copy_function=shutil.copyfile)
    assert not entry("b")[1] and not entry("b")[1] and full_hashes.call_count == 2
    entry("b")[0].touch()
    assert not entry("b")[1] and not entry("b")[1] and full_hashes.call_count == 3


def test_damage_that_leaves_the_whole_stamp_shows_in_the_sampled_blocks():
    Path("w").write_bytes(CONTENT)
    before = fingerprints.take(Path("w"))
    alter(Path("w"), len(CONTENT) - 1)
    after = fingerprints.take(Path("w"))
    assert after.sha256 != before.sha256
    assert fingerprints.take(Path("w"), before._replace(stamp=after.stamp)) == after


@needs_ctime
@pytest.mark.parametrize("is_altered", [False, True])
def test_an_entry_without_hashes_is_kept_if_nothing_changed_it(is_altered):
    path, _ = entry("a")
    stamp = [path.stat().st_size, path.stat().st_mtime_ns]
    manifest = path.with_name("entry.json")
    manifest.write_text(json.dumps({"label": "", "files": {"w": stamp}}))
    if is_altered:
        os.utime(manifest, ns=(stamp[1], stamp[1]))
        alter(path, UNSAMPLED)
    assert entry("a")[1] == is_altered
    assert json.loads(manifest.read_bytes())["contents"]["w"][0] == sha256(CONTENT)


@pytest.mark.parametrize("text", ["", "[1]", '{"contents": {"w": 3}}', '{"contents": 1}'])
def test_a_damaged_manifest_costs_only_a_build(text):
    entry("a", 9)[0].with_name("entry.json").write_text(text)
    assert entry("a", 9)[1]


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@needs_ctime
def test_a_users_file_is_hashed_again_only_after_a_change(full_hashes):
    (path := Path("model")).write_bytes(CONTENT)
    assert Cache(Path("a")).digest(path) == Cache(Path("a")).digest(path) == sha256(CONTENT)
    assert full_hashes.call_count == 1
    alter(path, UNSAMPLED)
    assert Cache(Path("a")).digest(path) == sha256(path.read_bytes()) != sha256(CONTENT)


def test_a_damaged_download_is_fetched_again(monkeypatch):
    def download(repo, file, local_dir, **options):
        if not (path := local_dir / file).exists():
            path.write_bytes(CONTENT)
            (notes := local_dir / ".cache/huggingface/download").mkdir(parents=True, exist_ok=True)
            (notes / f"{file}.metadata").write_text(f"{'c' * 40}\n{sha256(CONTENT)}\n1.0\n")
        return path

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    repository = Repository(HubAddress("a/b"), Cache(Path("a")), ())
    alter(repository.download("m.onnx"), UNSAMPLED)
    assert repository.download("m.onnx").read_bytes() == CONTENT
