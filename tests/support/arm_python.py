"""Sets up a Python for Arm that runs under qemu: `python arm_python.py FOLDER`.

FOLDER/python is then a script to give to `--python`. Its runtimes have the versions of this
interpreter's, so that the two can be compared.
"""

import os
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

PYTHON = "3.12"
CONDA_PACKAGES = (f"python={PYTHON}", "sysroot_linux-aarch64>=2.34", "libstdcxx")
WHEELS = ("numpy", "onnxruntime", "openvino", "psutil")
# What Linux says of a Neoverse N1, with the features that qemu gives that CPU.
CORE = """processor\t: {}
Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop \
asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x4
CPU part\t: 0xd0c
CPU revision\t: 1

"""


def require(names, remedy):
    if not (found := next(filter(None, map(shutil.which, names)), None)):
        sys.exit(f"The checks for Arm need {names[0]}, which is not on the PATH; {remedy}.")
    return found


def run(*command):
    if subprocess.run(command).returncode:
        sys.exit(f"Setting up a Python for Arm failed at: {shlex.join(map(str, command))}")


def install(root):
    """Install Python, glibc and the runtimes, unless this very list is installed already."""
    wheels = [f"{name}=={metadata.version(name)}" for name in WHEELS]
    wanted, installed = "\n".join([*CONDA_PACKAGES, *wheels]), root / "installed.txt"
    if installed.exists() and installed.read_text() == wanted:
        return
    micromamba = require(["micromamba"], "it installs conda-forge's Python and glibc for Arm")
    shutil.rmtree(root, ignore_errors=True)
    run(
        *(micromamba, "create", "--yes", "--quiet", "--no-pyc", "--prefix", root),
        *("--platform=linux-aarch64", "--override-channels", "--channel=conda-forge"),
        *CONDA_PACKAGES,
    )
    run(
        *(sys.executable, "-m", "uv", "pip", "install", "--quiet", "--only-binary=:all:"),
        *("--python-platform=aarch64-manylinux_2_35", f"--python-version={PYTHON}"),
        *("--target", root / "lib" / f"python{PYTHON}" / "site-packages", *wheels),
    )
    installed.write_text(wanted)


def set_up(folder):
    if sys.platform != "linux":
        sys.exit("The checks for Arm need Linux, since qemu runs single programs only there.")
    qemu = require(["qemu-aarch64-static", "qemu-aarch64"], "install the package qemu-user-static")
    folder.mkdir(parents=True, exist_ok=True)
    install(root := folder / "root")
    # qemu looks for every file under this prefix first. Version 7 would otherwise show the host's
    # /proc/cpuinfo, on which importing ONNX Runtime crashes.
    sysroot = root / "aarch64-conda-linux-gnu" / "sysroot"
    (sysroot / "proc").mkdir(exist_ok=True)
    (sysroot / "proc" / "cpuinfo").write_text("".join(map(CORE.format, range(os.cpu_count()))))
    command = [
        *(qemu, "-cpu", "neoverse-n1", "-L", sysroot, "-E", f"LD_LIBRARY_PATH={root / 'lib'}"),
        *("-U", "PYTHONDONTWRITEBYTECODE", root / "bin" / f"python{PYTHON}"),
    ]
    script = folder / "python"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    script.chmod(0o755)


if __name__ == "__main__":
    set_up(Path(sys.argv[1]).absolute())
