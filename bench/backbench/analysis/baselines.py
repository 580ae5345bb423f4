"""Chooses the case that each case's speed-up is over."""

from collections.abc import Iterable, Sequence

from backbench.records.row import Row
from backbench.records.schema import CaseRecord

_DYNAMIC = "dynamic"


def baseline_of(case: CaseRecord, peers: Sequence[CaseRecord]) -> CaseRecord | None:
    """Choose among the cases with the same target and inputs, of which `case` is one.

    That is the reference's file, if files are compared. Otherwise it is the same model in fp32,
    or the plain model for a variant whose file is not in fp32.
    """
    row = case.row
    in_fp32 = {peer.row.variant: peer for peer in peers if peer.row.precision == "fp32"}
    references = {peer.row.variant: peer for peer in peers if peer.row.file_role == "reference"}
    if row.file_role == "reference":
        return None
    if row.file_role == "converted":
        return references.get(row.variant)
    if row.file_role == "compared":
        return _of_plain_model(row.variant, references or in_fp32)
    if own := in_fp32.get(row.variant):
        return None if own is case else own
    is_variant = row.model_hash not in (None, case.source_hash) and row.variant != _DYNAMIC
    if is_variant and row.stored_weights != "fp32":
        return _of_plain_model(row.variant, in_fp32)
    return None


def baseline_name(rows: Iterable[Row]) -> str:
    """Say what the speed-ups of these cases are over."""
    names = {"the reference file" if row.file_role else "fp32" for row in rows}
    return " or ".join(sorted(names, reverse=True)) or "fp32"


def _of_plain_model(variant: str, cases: dict[str, CaseRecord]) -> CaseRecord | None:
    """Find the plain model's case with the settings that follow a variant's name.

    A compiled model is never labelled dynamic, though the plain model may be.
    """
    settings = variant.partition(",")[2]
    return cases.get(settings) or (None if settings else cases.get(_DYNAMIC))
