"""Compares `optimize` with its peers on any scenario, or builds a check's peers ahead of time."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.common import report
from benchmarks.optimizing import checks
from benchmarks.optimizing.comparison import Terms, compare
from benchmarks.optimizing.peers import Peers

parser = argparse.ArgumentParser(prog="python -m benchmarks.optimizing", description=__doc__)
parser.add_argument("scenario", help="a scenario's file, or minilm, classifier or resnet")
parser.add_argument("--budget", default="300", metavar="S", help="the budget of `optimize`")
parser.add_argument(
    "--recipes-only",
    action="store_true",
    help="build and judge the whole-model recipes into PEERS_FOLDER, and time nothing",
)
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as name:
    folder, scenario = Path(name), Path(arguments.scenario).absolute()
    kept = checks.use_kept_folder(folder)
    if arguments.scenario in ("minilm", "classifier", "resnet"):
        scenario = checks.write_scenario(arguments.scenario, folder, kept)
    peers = Peers(scenario, kept)
    if arguments.recipes_only:
        peers.whole_model_recipes()
    else:
        terms = Terms(checks.cap_s(), flags=("--budget", arguments.budget))
        sys.exit(report(compare(scenario, peers, terms, folder)))
