"""The checks that a target gives the right answers, on the device and in the precision asked."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from backbench.backends.catalog import installed
from backbench.jobs.devices.known_models import DECODER, Convolutions, KnownModel, Products
from backbench.jobs.devices.trials import Trials
from backbench.precisions import with_weights
from backbench.records.conformance import Check
from backbench.records.row import Row
from backbench.stats import accuracy
from backbench.targets import device_of
from backbench.wording import cosine, listing, number
from backbench_runners.protocol import ANY_DEVICE
from backbench_runners.tensor_files import read_tensors

SMALL = Convolutions(96)
_DECLINED = ("precision_unsupported", "precision_fallback")
# The catalog gives a range only to the precisions that apply to convolutions.
_PRODUCTS_SQNR_DB = {
    "int4-weights": (10, 30),
    "compressed-weights": (15, 45),
    "int8-dynamic": (25, 55),
    "fp8": (12, 40),
}
_ANY_SQNR_DB = (10, 1000)
_IN_FLIGHT = 2


def check_convolutions(trials: Trials) -> Iterator[Check]:
    known = [name for name in trials.precisions if installed().precisions[name].sqnr_db]
    yield from _check_precisions(trials, SMALL, known or ["fp32"])


def check_products(trials: Trials) -> Iterator[Check]:
    names = [name for name in trials.precisions if installed().precisions[name].fits_variants]
    yield from _check_precisions(trials, Products(), names)


def check_dynamic_shapes(trials: Trials) -> Iterator[Check]:
    """Run one model for a range of shapes, at two that it was not optimized for."""
    model = Products(rows="rows")
    keys = "shape_mode = 'dynamic'\ndims.rows = {min = 2, opt = 16, max = 64, measure = [5, 64]}"
    for prepared in trials.prepare(model, [trials.main_precision], keys):
        row = trials.measure(prepared).row
        if row.latency_ms is None:
            yield did_not_run(trials, row, "runs")
            return
        passed, found = _outputs(row, _sqnr_db(row, model))
        yield trials.check(row.precision, "outputs", passed, f"{row.shape}: {found}")


def check_calls_in_flight(trials: Trials) -> Iterator[Check]:
    keys = f"throughput.requests = [{_IN_FLIGHT}]"
    cases = trials.prepare(SMALL, [trials.main_precision], keys)
    if not (loaded := [one for one in cases if one.case.workload.name]):
        yield trials.check("", "runs", None, "the target has no cases under load")
        return
    row = trials.measure(loaded[0]).row
    if not (row.latency_ms and row.throughput_per_s):
        yield did_not_run(trials, row, "runs")
        return
    yield trials.check(row.precision, "outputs", *_outputs(row, _sqnr_db(row, SMALL)))
    # By Little's law, the rate times the mean latency is the number in flight. A median is at
    # most twice the mean, however noisy the calls are, so only a wrong count can exceed this.
    in_flight = row.throughput_per_s * row.latency_ms / 1e3
    found = f"the rate and the latency imply {in_flight:.1f} calls in flight, of {_IN_FLIGHT}"
    yield trials.check(row.precision, "rate", in_flight <= 2 * _IN_FLIGHT, found)


def check_generation(trials: Trials) -> Iterator[Check]:
    keys = "[generate]\nprompt_tokens = 8\nnew_tokens = 4"
    for prepared in trials.prepare(DECODER, [trials.main_precision], keys):
        row = trials.measure(prepared).row
        if row.latency_ms is None:
            yield did_not_run(trials, row, "runs")
        elif row.cosine is None:
            yield trials.check(row.precision, "outputs", None, row.reason or "")
        else:
            found = f"the logits' cosine is {cosine(row.cosine)}; {number(row.tpot_ms)} ms a token"
            yield trials.check(row.precision, "outputs", row.status == "ok", found)


def did_not_run(trials: Trials, row: Row, name: str) -> Check:
    """Report a case without figures. That the backend says it lacks a feature is no failure."""
    is_declined = row.reason_code in (*_DECLINED, "unsupported", "format_unsupported")
    return trials.check(row.precision, name, None if is_declined else False, row.reason or "")


def _check_precisions(trials: Trials, model: KnownModel, names: list[str]) -> Iterator[Check]:
    has_run = False
    for row in trials.rows(model, names):
        if row.reason_code == "format_unsupported":  # the suite's models are in ONNX
            yield trials.check("", "runs", None, row.reason or "")
            return
        has_run |= bool(row.latency_ms)
        yield from _check_row(trials, row, model)
    if not has_run:
        yield trials.check("", "runs", False, "no precision ran as asked")


def _check_row(trials: Trials, row: Row, model: KnownModel) -> Iterator[Check]:
    result = partial(trials.check, row.precision)
    if row.latency_ms is None or not row.outputs_file:
        # A precision that the target declines is reported as such by every run: nothing is wrong.
        yield result("runs", None if row.reason_code in _DECLINED else False, row.reason or "")
        return
    sqnr_db, most_db = _sqnr_db(row, model), _expected_db(row.precision)[1]
    yield result("outputs", *_outputs(row, sqnr_db))
    if sqnr_db > most_db:
        yield result("precision", False, f"too exact: {row.precision} is at most {most_db} dB")
    elif row.precision_share is None and with_weights(row.stored_weights or "") == row.precision:
        yield result("precision", True, f"{row.stored_weights} weights")
    else:
        asked = row.precision.removesuffix("-dynamic")
        yield result("precision", *_read_back(row.ran_precision, row.precision_share, asked))
    passed, found = _read_back(row.ran_device, row.device_share, device_of(row.target))
    if device_of(row.target) == ANY_DEVICE and row.ran_device:
        passed, found = True, f"most on {row.ran_device}"
    yield result("device", passed, listing(filter(None, (found, row.device_kind))))


def _expected_db(precision: str) -> tuple[int, int]:
    own = installed().precisions[precision].sqnr_db
    return own or _PRODUCTS_SQNR_DB.get(precision, _ANY_SQNR_DB)


def _sqnr_db(row: Row, model: KnownModel) -> float:
    assert row.outputs_file
    saved = read_tensors(Path(row.outputs_file))
    return accuracy.compare(saved["y"], model.expected(saved["x"])).sqnr_db


def _outputs(row: Row, sqnr_db: float) -> tuple[bool, str]:
    least_db = _expected_db(row.precision)[0]
    return sqnr_db >= least_db, f"SQNR {sqnr_db:.0f} dB, of at least {least_db}"


def _read_back(ran: str | None, share: float | None, asked: str) -> tuple[bool | None, str]:
    if share is None:
        return None, "the runtime doesn't say"
    return ran == asked and share >= 0.9, f"{share:.0%} {asked}"
