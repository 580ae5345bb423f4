"""What a report opens with: per scenario and shape, what to use and what that costs."""

from dataclasses import dataclass, field

from backbench.errors import listing
from backbench.report import wording
from backbench.report.standings import Entry, Speedup, Standing, indistinct, speedup
from backbench.store.records import Row


@dataclass(frozen=True, kw_only=True)
class Answer:
    scenario: str
    shape: str
    use: str | None = None
    latency: str = ""
    speedup: str = ""
    accuracy: str = ""
    memory: str = ""
    notes: list[str] = field(default_factory=list)


def answer(scenario: str, standing: Standing) -> Answer:
    entries = [entry for entry in standing.entries if not entry.row.is_software]
    if not entries:
        note = "Only a software adapter ran, and its times say nothing of a GPU's."
        return Answer(scenario=scenario, shape=standing.shape, notes=[note])
    measured = [entry for entry in entries if not entry.row.is_estimated]
    estimated = [entry for entry in entries if entry.row.is_estimated]
    if not standing.candidates:
        lead = f"No {'measured ' * bool(measured and estimated)}case passes the accuracy gate"
        lead += f" with {standing.constraints}." if str(standing.constraints) else "."
        notes = [lead, *_passed_over(measured, standing), *_emulated(estimated)]
        return Answer(scenario=scenario, shape=standing.shape, notes=notes)
    best, *rivals = standing.candidates
    if best.row.is_estimated:
        rivals = []
    floats = [entry for entry in rivals if entry.row.precision == "fp32"]
    gain = best.over_fp32
    if gain is None and best.row.precision != "fp32" and floats:
        gain = speedup(best.case, floats[0].case)

    notes = []
    if guessed := best.row.guessed_inputs:
        notes.append(f"The input {guessed} was filled with ones; the time may depend on that.")
    if close := [rival for rival in rivals if indistinct(best, rival)]:
        proven = all(speedup(best.case, rival.case).ratio.lo is not None for rival in close)
        lead = "Within noise of" if proven else "Too few processes to tell it from"
        notes.append(f"{lead} {listing(rival.label for rival in close)}.")
    if floats and floats[0] not in close and (gain is None or gain.baseline != floats[0].row):
        lead = wording.speedup(speedup(best.case, floats[0].case))
        notes.append(f"{lead} as fast as {floats[0].label}.")
    notes += _passed_over([e for e in measured if e.latency_ms < best.latency_ms], standing)
    if (limit_ms := standing.constraints.max_latency_ms) and (
        best.row.latency_hi_ms or 0
    ) > limit_ms:
        notes.append(f"Its interval reaches past {limit_ms:,g} ms.")
    notes += _emulated(estimated) if measured else ["Nothing was measured at this shape."]
    return Answer(
        scenario=scenario,
        shape=standing.shape,
        use=best.label,
        latency=wording.latency(best.row),
        speedup=_speedup(best.row, gain),
        accuracy=_accuracy(best.row),
        memory=_memory(best.row, gain.baseline if gain else None),
        notes=notes,
    )


def _passed_over(entries: list[Entry], standing: Standing) -> list[str]:
    """Why the fastest of some cases is not the one to use."""
    if not entries:
        return []
    entry = min(entries, key=lambda entry: entry.latency_ms)
    took = f"{entry.label} takes {wording.number(entry.latency_ms)} ms"
    if entry.row.is_trusted:
        return [f"{took}, but its {standing.constraints.breach(entry.row)}."]
    return [f"{took}, but {'it has ' if entry.row.cosine is None else 'its '}{entry.row.reason}."]


def _emulated(entries: list[Entry]) -> list[str]:
    """Whether the model survives on the emulated NPU."""
    if not (judged := [entry for entry in entries if entry.row.cosine is not None]):
        return []
    if passing := [entry for entry in judged if entry.row.status == "ok"]:
        entry = min(passing, key=lambda entry: entry.latency_ms)
        return [f"{entry.label} passes the gate, in {wording.latency(entry.row)}."]
    entry = max(judged, key=lambda entry: entry.row.cosine or 0)
    return [f"On {entry.engine}, {entry.row.precision} comes closest, but its {entry.row.reason}."]


def _speedup(row: Row, gain: Speedup | None) -> str:
    if gain is None:
        return "is fp32" if row.precision == "fp32" else "fp32 was not measured"
    elsewhere = (gain.baseline.target, gain.baseline.variant) != (row.target, row.variant)
    return wording.speedup(gain) + (f" on {gain.baseline.target}" if elsewhere else "")


def _accuracy(row: Row) -> str:
    if row.cosine is None:
        return row.reason or "not judged"
    figures = f"cosine {wording.cosine(row.cosine)}, SQNR {wording.decibels(row.sqnr_db)} dB"
    made_up = [part for part in ("weights", "inputs") if getattr(row, part) == "synthetic"]
    return f"{figures} (only indicative: synthetic {' and '.join(made_up)})" if made_up else figures


def _memory(row: Row, baseline: Row | None) -> str:
    if row.is_estimated:
        return f"{wording.number(row.device_mem_mib)} MiB on the device (estimated)"
    if row.peak_rss_mib is None:
        return wording.UNKNOWN
    peak = f"{wording.whole(row.peak_rss_mib)} MiB"
    if baseline and baseline.peak_rss_mib is not None:
        peak += f" ({round(row.peak_rss_mib - baseline.peak_rss_mib):+,} against fp32)"
    if row.device_mem_mib is not None:
        peak += f", and {wording.whole(row.device_mem_mib)} MiB on the device"
    return peak
