"""Libraries of plugins: who may name one, and how it is loaded."""

import shutil
import subprocess
from pathlib import Path

import pytest

import backbench
from backbench.backends.catalog import installed
from backbench.jobs import run
from backbench.scenario.selection import parse
from marks import needs_rtx

# The least that TensorRT accepts from a library. It offers no plugin, and notes that it was asked.
EMPTY_LIBRARY = """#include <stdio.h>
void setLoggerFinder(void *finder) {}
void *getCreators(int *count) { fclose(fopen("asked", "w")); *count = 0; return 0; }
"""


def test_the_flag_takes_only_files():
    Path("lib.so").touch()
    selection = parse(installed(), [], tensorrt_plugins=["lib.so", "./lib.so"])
    assert installed().backend("tensorrt:cuda").plugins(selection) == [str(Path.cwd() / "lib.so")]
    assert installed().backend("onnxruntime:cpu").plugins(selection) == []
    with pytest.raises(backbench.BackbenchError, match=r"'other\.so' is not a file"):
        parse(installed(), [], tensorrt_plugins=["other.so"])
    with pytest.raises(backbench.BackbenchError, match="--cluster takes no --tensorrt-plugin"):
        run.launch(selection, run.Settings(results=Path()), None, False, "unused")


@needs_rtx
@pytest.mark.runtime
def test_a_library_that_gives_no_plugin_is_refused():
    from backbench_runners.tensorrt import engine

    Path("text.so").write_text("not a library")
    with pytest.raises(RuntimeError, match=r"text\.so can't be opened"):
        engine.load_plugins([str(Path("text.so").resolve())])
    with pytest.raises(ValueError, match="unknown option 'plugins'"):  # a scenario can't name one
        engine.parse_options({"plugins": "text.so"})
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    Path("empty.c").write_text(EMPTY_LIBRARY)
    subprocess.run(["cc", "-shared", "-fPIC", "empty.c", "-o", "empty.so"], check=True)
    with pytest.raises(RuntimeError, match=r"empty\.so adds no plugin"):
        engine.load_plugins([str(Path("empty.so").resolve())])
    assert Path("asked").exists()
