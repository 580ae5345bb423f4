"""The parts of a row that only some workloads fill in."""

from backbench.records.record import Record


class OfWorkload(Record):
    """The settings and figures of a workload other than single calls."""

    requests: int | None = None
    """Under load, the calls in flight. With arrivals, the most that run at once."""
    streams: int | None = None
    """Under load, OpenVINO's streams as it reports them."""
    batch_dim: str | None = None
    """Under load, the dimension that counts a call's items."""
    throughput_per_s: float | None = None
    """Under load, the items per second."""
    throughput_lo_per_s: float | None = None
    throughput_hi_per_s: float | None = None
    latency_budget_ms: float | None = None
    """The p99 to stay within, from the scenario's `max_latency_ms`."""
    rate_per_s: float | None = None
    """With arrivals, the requests per second, as given or as `"max"` found. The latencies then
    count from when a request was due."""
    max_rate_per_s: float | None = None
    """For `"max"`, the highest rate whose p99 is within the budget. Null, with a reason, if there
    is none."""
    max_rate_lo_per_s: float | None = None
    max_rate_hi_per_s: float | None = None
    late_share: float | None = None
    """The share of requests that took longer than the budget. Null without a budget."""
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
    """The length of the prompt."""
    new_tokens: int | None = None
    """How many tokens were generated. `latency_ms` is the time of all of them."""
    ttft_ms: float | None = None
    """The time to the first token, with the encoder's call if there is one."""
    ttft_lo_ms: float | None = None
    ttft_hi_ms: float | None = None
    tpot_ms: float | None = None
    """The mean gap between the tokens after the first. Null if there is only one."""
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
