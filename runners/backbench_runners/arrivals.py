"""The workloads in which requests arrive at random times, and wait in one queue."""

from dataclasses import dataclass

from backbench_runners.workloads import Workload


@dataclass(frozen=True)
class Arrivals(Workload):
    name = "arrivals"


@dataclass(frozen=True)
class HighestRate(Workload):
    name = "highest rate"
