"""The base's files in Git LFS, with real git-lfs and a remote that is a folder."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import small_models as models
from backbench.errors import BackbenchError
from git_sides import built, model_of, sides, write

pytestmark = pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
on_unix = pytest.mark.skipif(sys.platform == "win32", reason="it needs sh or links")


@pytest.fixture(autouse=True)
def clone_without_objects(git, monkeypatch):
    """Makes a clone that has none of the last commit's objects, and whose files have changed."""
    git("init", "--bare", "-b", "main", "remote"), git("init", "-b", "main", "clone")
    remote = Path("remote").absolute().as_uri()
    monkeypatch.chdir("clone")
    git("lfs", "install", "--local"), git("remote", "add", "origin", remote)
    suffixes = "onnx", "data", "pt", "npz"
    write({".gitattributes": "\n".join(f"*.{suffix} filter=lfs" for suffix in suffixes)})
    models.mlp_with_external_data()
    write({"weights.pt": "old", "samples/a.npz": "sample", "plain.engine": "not in LFS"})
    write({"m.toml": "model = 'split.onnx'\ndata = 'samples'"})
    git("add", "-A"), git("commit", "-m", "base"), git("push", "origin", "main")
    shutil.rmtree(".git/lfs/objects"), shutil.rmtree(".git/hooks")
    old = Path("split.data").read_bytes()
    write({"split.data": "new", "weights.pt": "new"})
    return old


def lose_access():
    Path("../remote").rename("../private")


def without_git_lfs(monkeypatch):
    (folder := Path("../bin").resolve()).mkdir()
    (folder / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("GIT_EXEC_PATH", str(folder))


@pytest.mark.exhaustive
def test_only_what_a_scenario_names_is_downloaded(git, clone_without_objects):
    git("config", "--remove-section", "filter.lfs")  # or `git status` would add objects and hooks
    with sides("m.toml") as (base, _):
        tree = model_of(base).parent
        assert (tree / "split.data").read_bytes() == clone_without_objects
        assert (tree / "samples/a.npz").read_text() == "sample"
        assert (tree / "weights.pt").read_text().startswith("version https://git-lfs")
    stored = [path.read_bytes() for path in Path(".git/lfs/objects").glob("*/*/*")]
    assert stored == [clone_without_objects]
    assert not Path(".git/hooks").exists()


@on_unix
def test_without_access_the_error_gives_the_fetch_that_mends_it(
    git, monkeypatch, clone_without_objects
):
    lose_access()
    with (
        pytest.raises(
            BackbenchError, match=r"pointer for split\.data, since the download"
        ) as error,
        sides("m.toml"),
    ):
        pass
    with monkeypatch.context() as patch:
        without_git_lfs(patch)
        for needs_no_download in "plain.engine", "mlp.onnx":
            with sides(needs_no_download) as (base, _):
                assert model_of(base).read_bytes() == Path(needs_no_download).read_bytes()
        with pytest.raises(BackbenchError, match="git-lfs is not installed"), sides("m.toml"):
            pass
    Path("../private").rename("../remote")
    git(*re.search("`git (.*)`", str(error.value))[1].split())
    lose_access(), shutil.rmtree("../bin"), without_git_lfs(monkeypatch)
    with sides("m.toml") as (base, _):
        assert model_of(base).with_suffix(".data").read_bytes() == clone_without_objects


@on_unix
@pytest.mark.exhaustive
def test_a_build_gets_the_files_that_head_has():
    lose_access()
    with sides("out.engine", build="cp plain.engine out.engine") as (base, _):
        assert "only a Git LFS pointer for split.data, weights.pt" in base.warnings[0]
    with pytest.raises(BackbenchError, match=r"(?s)failed in base.*git lfs fetch origin"):
        built("grep -qx -e old -e new weights.pt")
    Path("../private").rename("../remote")
    assert built("cp weights.pt out.engine", "out.engine") == ("old", "new")
