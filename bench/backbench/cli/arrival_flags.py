"""The flags that ask for arriving requests without a scenario file."""

from typing import TYPE_CHECKING

from backbench.cli import flags
from backbench.errors import BackbenchError

if TYPE_CHECKING:
    from backbench.records.schema import Selection

RATES: flags.Texts = flags.option(
    "PER_S|max",
    "Also send requests at random times, at this rate. `max` finds the highest whose p99 is "
    "within --max-latency. Repeatable.",
    "--rate",
)
BUDGET: float | None = flags.option(
    "MS", "With --rate: the p99 to stay within.", "--max-latency", parser=flags.milliseconds
)


def with_rates(selection: "Selection", texts: flags.Texts, budget_ms: float | None) -> "Selection":
    """Put the flags in place of the scenarios' `rate_per_s` and `max_latency_ms`."""
    if not texts:
        return selection
    keys = {"throughput.rate_per_s": list(dict.fromkeys(map(_rate, texts)))}
    budget = {"throughput.max_latency_ms": budget_ms} if budget_ms else {}
    return selection.replace(scenario_keys=selection.scenario_keys | keys | budget)


def _rate(text: str) -> float | str:
    from backbench.scenario.workloads import checked_rate

    try:
        number: float | str = float(text)
    except ValueError:
        number = text
    try:
        rate: float | str = checked_rate(number)
    except ValueError as error:
        advice = "; repeat the flag for several rates" if "," in text else ""
        raise BackbenchError(f"--rate: found {text!r}; {error}{advice}") from None
    return rate
