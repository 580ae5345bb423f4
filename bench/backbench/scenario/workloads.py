"""The scenario's tables that ask for other workloads than single calls."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from backbench.errors import BackbenchError
from backbench.records.row import OfWorkload
from backbench.records.schema import Selection
from backbench.scenario.backend import BackendTraits
from backbench.scenario.cases import Case
from backbench.scenario.schema import MAX_SIZE, Dim, Name, Scenario
from backbench.scenario.shapes import Signature
from backbench.validation import LIST, StrictTable, folded
from backbench.wording import suggest, toml_key
from backbench_runners.arrivals import Arrivals, HighestRate
from backbench_runners.workloads import CallsInFlight, Workload


class WorkloadTable(StrictTable, ABC):
    def adapt(self, scenario: Scenario, signature: Signature) -> Scenario:
        """Check the table against the model, and change the scenario's shapes if it needs to."""
        return scenario

    @abstractmethod
    def cases(self, case: Case, backend: BackendTraits, selection: Selection) -> list[Case]:
        """Return the cases that it adds to a case of single calls."""


Counts = Annotated[list[Annotated[int, Field(ge=1, le=1024)]], *LIST]


_LEAST_RATE, _MOST_RATE = 0.001, 1_000_000


def checked_rate(value: Any) -> Any:
    """Check a rate in one place, so that a mistake gets one message and not one for each type."""
    is_number = type(value) in (int, float)
    if folded(value) == "max" or (is_number and _LEAST_RATE <= value <= _MOST_RATE):
        return folded(value)
    raise ValueError(f'a rate is a number from {_LEAST_RATE} to {_MOST_RATE:,}, or "max"')


Rate = Annotated[float | Literal["max"], BeforeValidator(checked_rate)]


class Throughput(WorkloadTable):
    """Cases under load, besides the single calls: one for each combination."""

    requests: Counts | None = None
    """Calls in flight at once, by default 1, 2 and 4. With `rate_per_s`, a limit: by default 1."""
    rate_per_s: Annotated[list[Rate], *LIST] | None = None
    """Requests arrive at random at these rates. "max" finds the highest within `max_latency_ms`."""
    threads: Counts | None = None
    """The threads for all requests together. By default, the target's."""
    streams: Counts | None = None
    """OpenVINO's streams. By default, what its THROUGHPUT hint chooses."""
    batch: Annotated[list[Annotated[int, Field(ge=1, le=MAX_SIZE)]], *LIST] | None = None
    """The sizes of `batch_dim` to measure."""
    batch_dim: Name | None = None
    """The dimension that counts a call's items. By default `batch` or `batch_size`."""
    max_latency_ms: Annotated[float, Field(gt=0)] | None = None
    """The p99 within which the report names the best setting."""

    @model_validator(mode="after")
    def _max_has_budget(self) -> Self:
        if "max" in (self.rate_per_s or ()) and not self.max_latency_ms:
            raise ValueError(
                '`rate_per_s = "max"` needs `max_latency_ms`, the p99 to stay within; '
                "its flag is --max-latency"
            )
        return self

    def adapt(self, scenario: Scenario, signature: Signature) -> Scenario:
        usual = (dim for dim in signature.dims if dim.casefold() in ("batch", "batch_size"))
        dim = self.batch_dim or next(usual, None)
        if (dim or self.batch) and dim not in signature.dims:
            advice = suggest(dim or "batch", signature.dims)
            raise BackbenchError(f"`throughput.batch_dim` must name a dynamic dimension; {advice}")
        dims = dict(scenario.dims)
        if dim and self.batch:
            own = dims.get(dim)
            if own and (own.measure or not all(map(own.allows, self.batch))):
                problem = f"is outside `dims.{toml_key(dim)}`, or repeats its `measure`"
                raise BackbenchError(f"`throughput.batch` {problem}")
            dims[dim] = own.replace(measure=self.batch) if own else Dim(measure=self.batch)
        return scenario.replace(dims=dims, throughput=self.replace(batch_dim=dim))

    def cases(self, case: Case, backend: BackendTraits, selection: Selection) -> list[Case]:
        if case.point.sizes.get(self.batch_dim or "") == 0:
            problem = f"is {self.batch_dim}, which is 0 at {case.shape}, so a call has no items"
            raise BackbenchError(f"`throughput.batch_dim` {problem}")
        thread_counts = None if selection.threads else self.threads
        stream_counts = self.streams if backend.has_streams else None
        rates: list[Rate | None] = [*self.rate_per_s] if self.rate_per_s else [None]
        settings = itertools.product(
            rates,
            self.requests or ([1] if self.rate_per_s else [1, 2, 4]),
            thread_counts or [0],
            stream_counts or [0],
        )
        shared = OfWorkload(batch_dim=self.batch_dim, latency_budget_ms=self.max_latency_ms)
        return [
            replace(
                case.labelled(
                    rate=f"{rate:.15g}" if isinstance(rate, float) else rate,
                    requests=None if rate and requests == 1 else requests,
                    threads=threads,
                    streams=streams,
                ),
                threads=threads or case.threads,
                workload=self._workload(rate, requests, streams or None, case.definition.seed),
                of_workload=shared.replace(
                    requests=requests, rate_per_s=None if rate == "max" else rate
                ),
            )
            for rate, requests, threads, streams in settings
        ]

    def _workload(
        self, rate: Rate | None, requests: int, streams: int | None, seed: int
    ) -> Workload:
        budget_ms = self.max_latency_ms
        if rate is None:
            return CallsInFlight(requests, streams)
        if rate == "max":
            return HighestRate(servers=requests, streams=streams, seed=seed, budget_ms=budget_ms)
        return Arrivals(
            rate_per_s=rate, servers=requests, streams=streams, seed=seed, budget_ms=budget_ms
        )


WORKLOAD_TABLES: dict[str, type[WorkloadTable]] = {"throughput": Throughput}


def tables_of(scenario: Scenario) -> list[WorkloadTable]:
    return [table for key in WORKLOAD_TABLES if (table := getattr(scenario, key))]
