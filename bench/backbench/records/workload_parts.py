"""The parts of a row that only some workloads fill in."""

from backbench.records.record import Record


class OfWorkload(Record):
    """The settings and figures of a workload other than single calls."""

    requests: int | None = None
    streams: int | None = None
    batch_dim: str | None = None
    throughput_per_s: float | None = None
    throughput_lo_per_s: float | None = None
    throughput_hi_per_s: float | None = None
    latency_budget_ms: float | None = None
    rate_per_s: float | None = None
    """The rate at which requests arrived. For `"max"`, the rate that was found."""
    max_rate_per_s: float | None = None
    """Only for `"max"`: the highest rate in the budget. None, with a reason, if there is none."""
    max_rate_lo_per_s: float | None = None
    max_rate_hi_per_s: float | None = None
    late_share: float | None = None
    """The share of requests that took longer than the budget, from when they were due."""
    wait_ms: float | None = None
    """A request's mean time in the queue. The mean latency is this plus `service_ms`."""
    service_ms: float | None = None
    """The mean time of a request's own call. An overloaded case has it too."""
    utilization: float | None = None
    """The share of its servers' time that the rate asks for."""

    @property
    def has_arrivals(self) -> bool:
        """Whether it served arriving requests. If it was overloaded, it still has no latency."""
        return self.service_ms is not None


class OfGeneration(Record):
    """The lengths and figures of a generation. Its `latency_ms` is the whole generation."""

    prompt_tokens: int | None = None
    new_tokens: int | None = None
    ttft_ms: float | None = None
    """The time to the first token, with the encoder's call if there is one."""
    ttft_lo_ms: float | None = None
    ttft_hi_ms: float | None = None
    tpot_ms: float | None = None
    """The mean gap between the tokens after the first. None if there is only one."""
    tpot_lo_ms: float | None = None
    tpot_hi_ms: float | None = None
    tokens_per_s: float | None = None
    """The tokens after the first, per second: 1000 / `tpot_ms`."""
    tokens_lo_per_s: float | None = None
    tokens_hi_per_s: float | None = None
    kv_cache_mib: float | None = None
    """The size of the keys and values that the runtime holds after the last token."""
    loop_share: float | None = None
    """The share of a generation's time that is spent outside the runtime's calls."""
