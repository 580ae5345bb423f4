"""The rules for Windows and macOS that can be checked on any system."""

import errno
import sys
import time
from pathlib import Path, PureWindowsPath
from unittest import mock

import pytest

from backbench import files
from backbench.errors import BackbenchError, describe_os_error
from backbench.measure.connection import describe_exit
from backbench.wording import windows_word


@pytest.mark.parametrize(
    ("text", "quoted"),
    [
        ("ort:cpu=env/python.exe", "ort:cpu=env/python.exe"),
        (r"C:\my models\a&b.onnx", r'"C:\my models\a&b.onnx"'),
        ("32,256", '"32,256"'),
        ("", '""'),
        ("it's $(date)", "'it''s $(date)'"),
        ('say "so"', "'say \"so\"'"),
        ("models\\", "'models\\'"),
    ],
)
def test_a_word_stays_text_in_powershell(text, quoted):
    assert windows_word(text) == quoted


def test_folders_differ_by_more_than_case_and_name_no_device():
    found = files.folder_names(["vae", "VAE", "Aux", "aux_", "com1", "console"])
    assert list(found.values()) == ["vae", "VAE_", "Aux_", "aux__", "com1_", "console"]


def test_files_are_hashed_in_one_order_on_every_system():
    ordered = files.in_order(map(PureWindowsPath, ["a.b", "a/c", "B"]))
    assert [path.as_posix() for path in ordered] == ["B", "a/c", "a.b"]


def test_a_move_on_windows_waits_for_a_scanner_but_not_for_ever(monkeypatch):
    monkeypatch.setattr(files, "sys", mock.Mock(platform="win32"))
    monkeypatch.setattr(files, "time", mock.Mock(time))
    source = mock.Mock(**{"replace.side_effect": [PermissionError, PermissionError, None]})
    files.move(source, Path("target"))
    assert source.replace.call_count == 3
    with pytest.raises(PermissionError):
        files.move(mock.Mock(**{"replace.side_effect": PermissionError}), Path("target"))


def test_a_long_path_is_explained_on_windows():
    long, short = (OSError(errno.ENOENT, "not found", "folder/" * count) for count in (40, 1))
    with mock.patch.object(sys, "platform", "win32"):
        assert "LongPathsEnabled" in describe_os_error(long)
        assert describe_os_error(short) == "folder/: not found"


def test_a_crash_on_windows_is_named():
    assert describe_exit(3221225477) == "access violation, status 0xC0000005"
    assert describe_exit(3221226525) == "status 0xC000041D"
    assert describe_exit(3) == "exit code 3"


@pytest.mark.parametrize("path", [r"C:\Users\me\m.onnx", r"onnx\model.onnx", r"models\bert.onnx"])
def test_backslashes_between_double_quotes_get_advice(plan, path):
    with pytest.raises(BackbenchError, match="forward slashes, or between single quotes"):
        plan(f'model = "{path}"')
