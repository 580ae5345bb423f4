"""The search for a generation. All of its files get the same recipe and settings."""

from dataclasses import dataclass

from backbench.backends.candidates import Candidate, Setting
from backbench.backends.catalog import installed
from backbench.jobs.optimize.search import Searcher
from backbench.scenario.cases import Case
from backbench.scenario.parts import single_cases


@dataclass(frozen=True)
class DecoderSearcher(Searcher):
    """It asks a backend about the last part, which is the decoder that takes the steps."""

    def _candidates(self, case: Case) -> list[Candidate]:
        backend = installed().backend(case.target)
        offered = backend.candidates(single_cases(case)[-1], self.trials.workspace)
        # Static int8 ruins most decoders and takes long to calibrate, so it must be asked for.
        found = [one for one in offered if one.precision != "int8"]
        if "int8" in self.precisions:
            found.append(Candidate(target=case.target, precision="int8", can_mix=True, effort=12))
        return found

    def _runtime_settings(self, case: Case) -> list[Setting]:
        return super()._runtime_settings(single_cases(case)[-1])
