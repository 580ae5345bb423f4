"""Reads and writes the .npz files that carry tensors between processes. Nothing is pickled."""

import zipfile
from pathlib import Path

import numpy as np

from backbench_runners.protocol import Tensors


def read_tensors(path: str | Path) -> Tensors:
    with np.load(path, allow_pickle=False) as archive:
        return {name.removesuffix(".npy"): archive[name] for name in archive.zip.namelist()}


def write_tensors(path: str | Path, tensors: Tensors) -> None:
    """Write an .npz file. `np.savez` can't take a tensor named `file`."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, tensor in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, tensor, allow_pickle=False)
