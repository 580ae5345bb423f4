"""Sets up the three models on which `optimize` is compared with its peers.

`PEERS_FOLDER` names a folder that keeps the downloads, the exports, and the peers' models and
times between runs. `NNCF_CAP_S` is the time after which NNCF's accuracy control is ended.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from backbench.backends.catalog import installed
from backbench.models import sources
from backbench.models.cache import Cache
from benchmarks.common import Finding, backbench
from benchmarks.optimizing import photos
from benchmarks.optimizing.comparison import Terms, compare
from benchmarks.optimizing.peers import Peers, note
from benchmarks.own_data import REVIEWS, model_of

_RESNET = "hf://microsoft/resnet-50"
_RESNET_COSINE = 0.997  # about what NNCF's int8 reaches on the whole model
_PHOTOS, _JUDGED = 200, 128
_LEAST_SPEEDUP = 1.5


def cap_s() -> float:
    """By default it is twice the search's budget, which always settles the target for time."""
    return float(os.environ.get("NNCF_CAP_S") or 600)


def use_kept_folder(folder: Path) -> Path:
    """Return the folder for the peers' models, and put backbench's cache in it."""
    kept = Path(os.environ.get("PEERS_FOLDER") or folder).absolute()
    os.environ["BACKBENCH_CACHE"] = str(kept / "cache")
    return kept


def write_scenario(name: str, folder: Path, kept: Path) -> Path:
    keys: dict[str, object]
    if name == "classifier":
        keys = {"model": model_of("sentiment"), "data": str(REVIEWS), "task.max_drop": 0.01}
    elif name == "minilm":
        keys = {"model": model_of("embeddings"), "data": str(REVIEWS), "accuracy.min_cosine": 0.999}
    else:
        data = str(_photos(folder, kept))
        keys = {"model": _RESNET, "data": data, "accuracy.min_cosine": _RESNET_COSINE}
    if name != "classifier":
        keys["accuracy.samples"] = _JUDGED
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    (scenario := folder / f"{name}.toml").write_text("".join(lines), encoding="utf-8")
    return scenario


def _photos(folder: Path, kept: Path) -> Path:
    if len(list((crops := kept / "photos").glob("*.png"))) != _PHOTOS:
        note("cutting crops from photographs")
        backbench(folder, "inspect", _RESNET)  # which exports it
        model = sources.locate(_RESNET, folder, Cache(), installed().formats)
        photos.write_crops(model.path, crops, _PHOTOS)
    return crops


def _check(name: str, folder: Path) -> Iterator[Finding]:
    kept = use_kept_folder(folder)
    scenario = write_scenario(name, folder, kept)
    peers = Peers(scenario, kept)
    has_target = name == "classifier" or (name == "minilm" and peers.problem.has_vnni)
    terms = Terms(cap_s(), _LEAST_SPEEDUP if has_target else None)
    return compare(scenario, peers, terms, folder)


def minilm(folder: Path) -> Iterator[Finding]:
    return _check("minilm", folder)


def classifier(folder: Path) -> Iterator[Finding]:
    return _check("classifier", folder)


def resnet(folder: Path) -> Iterator[Finding]:
    return _check("resnet", folder)
