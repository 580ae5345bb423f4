"""A workload that backbench doesn't ship: each timed unit is several calls in a row."""

from dataclasses import dataclass

from backbench_runners.workloads import Workload


@dataclass(frozen=True)
class Repeated(Workload):
    calls: int

    name = "repeated"

    def start(self, runner, inputs, call):
        return super().start(runner, inputs, lambda: [call() for _ in range(self.calls)])
