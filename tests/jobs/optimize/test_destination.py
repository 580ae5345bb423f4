import errno
import itertools
import json
import shutil
from pathlib import Path

import pytest

from backbench.errors import BackbenchError
from backbench.files import write_text
from backbench.jobs.optimize import destination
from backbench.jobs.optimize.shipping import check_destination

COMMON = ["load.py", "scenario.toml", "report/index.html"]
FIRST = dict.fromkeys([*COMMON, "model.xml", "model.bin", "report/charts/a.png"], "first")
SECOND = dict.fromkeys([*COMMON, "model.onnx"], "second")


def put(folder, files):
    for name, text in files.items():
        write_text(folder / name, text)


def ship(folder, files, overwrites=False):
    with destination.drafting(folder) as draft:
        put(draft, files)
        destination.commit(draft, folder, overwrites)


def held(folder):
    names = (name for name in destination.files_in(folder) if name != destination.HASHES)
    return {name: (folder / name).read_text() for name in names}


@pytest.mark.parametrize("name", ["new/out", "empty", "empty/../empty"])
def test_a_new_or_empty_folder_gets_the_result(tmp_path, name):
    Path("empty").mkdir()
    check_destination(Path(name), False)
    ship(folder := Path(name).resolve(), FIRST)
    assert held(folder) == FIRST
    assert not list(tmp_path.rglob(".backbench-draft*"))


def test_the_working_folder_stays_the_same_folder(tmp_path):
    ship(tmp_path, FIRST)
    ship(tmp_path, SECOND)
    assert held(Path()) == SECOND
    assert not Path("report/charts").exists()


@pytest.mark.parametrize("mine", [{}, {"notes.txt": "mine", "model.safetensors": "mine"}])
def test_an_unedited_result_is_replaced_unasked(tmp_path, mine):
    ship(out := tmp_path / "out", FIRST)
    put(out, mine)
    check_destination(out, False)
    ship(out, SECOND)
    assert held(out) == SECOND | mine


def test_an_edited_file_needs_overwrite_which_deletes_no_other(tmp_path):
    ship(out := tmp_path / "out", FIRST)
    mine = {"model.bin": "mine", "report/notes.txt": "mine"}
    put(out, mine | {"load.py": "edited"})
    before = held(out)
    with pytest.raises(BackbenchError, match=r"has load\.py.*add --overwrite"):
        check_destination(out, False)
    with pytest.raises(destination.ClashError):
        ship(out, SECOND)
    assert held(out) == before
    ship(out, SECOND, overwrites=True)
    assert held(out) == SECOND | mine


def test_links_are_followed_to_the_folder_but_never_written_through(tmp_path):
    put(tmp_path, {"real/load.py": "mine", "elsewhere/index.html": "mine"})
    Path("link").symlink_to("real")
    with pytest.raises(BackbenchError, match="add --overwrite"):
        check_destination(Path("link"), False)
    Path("real/scenario.toml").symlink_to("../elsewhere/index.html")
    Path("real/report").symlink_to("../elsewhere")
    with pytest.raises(BackbenchError, match="a link where a folder has to go"):
        check_destination(Path("link"), True)
    Path("real/report").unlink()
    ship(tmp_path / "real", FIRST, overwrites=True)
    assert held(tmp_path / "elsewhere") == {"index.html": "mine"}


def test_a_damaged_list_of_hashes_vouches_for_nothing(tmp_path):
    ship(out := tmp_path / "out", FIRST)
    put(tmp_path, {"outside": "first"})
    hashes = json.loads((out / destination.HASHES).read_text())
    put(out, {destination.HASHES: json.dumps(hashes | {"../outside": hashes["load.py"]})})
    put(out, {"notes.txt": "mine"})
    ship(out, SECOND)
    assert Path("outside").exists()
    put(out, {destination.HASHES: "[1"})
    with pytest.raises(BackbenchError, match="add --overwrite"):
        check_destination(out, False)


def test_a_full_disk_leaves_the_folder_as_it_was(tmp_path):
    ship(out := tmp_path / "out", FIRST)
    with pytest.raises(OSError, match="out"), destination.drafting(out) as draft:
        put(draft, {"model.onnx": "half"})
        raise OSError(errno.ENOSPC, "No space left on device")
    assert held(out) == FIRST
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("mine", [{}, {"notes.txt": "mine", "load.py": "edited"}])
def test_a_stop_at_any_rename_is_undone(tmp_path, monkeypatch, mine):
    """An interrupt is undone at once. A copy from that moment stands for a crash."""
    rename = Path.replace
    for stop in itertools.count():
        root, crashed, renames = tmp_path / str(stop), tmp_path / f"{stop}-crash", itertools.count()
        ship(out := root / "out", FIRST)
        put(out, mine)

        def stopping(source, target, at=stop, seen=renames, root=root, crashed=crashed):
            if next(seen) == at:
                shutil.copytree(root, crashed)
                raise KeyboardInterrupt
            return rename(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", stopping)
            try:
                ship(out, SECOND, overwrites=True)
                break
            except KeyboardInterrupt:
                pass
        left = {k: v for k, v in held(crashed / "out").items() if not k.startswith(".")}
        if "load.py" in left or "scenario.toml" in left:
            assert {left.get("model.xml"), left.get("model.onnx")} - {None} == {
                left.get("scenario.toml", left.get("model.xml", "second"))
            }
        check_destination(crashed / "out", True)
        for folder in root, crashed:
            assert held(folder / "out") == FIRST | mine
            assert [path.name for path in folder.iterdir()] == ["out"]
    assert stop >= 2
    assert held(out) == mine | SECOND


def test_a_folder_or_a_file_in_use_loses_nothing(tmp_path, monkeypatch):
    """Windows renames neither a folder that a shell is in, nor an open file."""
    ship(out := tmp_path / "out", FIRST)
    in_use, rename = {out, out / "model.bin"}, Path.replace

    def refusing(source, target):
        if source in in_use:
            raise PermissionError(errno.EACCES, "in use")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", refusing)
    with pytest.raises(destination.ClashError, match=r"model\.bin.*has it open"):
        ship(out, SECOND)
    assert held(out) == FIRST
    in_use.remove(out / "model.bin")
    ship(out, SECOND)
    assert held(out) == SECOND
    assert list(tmp_path.iterdir()) == [out]
