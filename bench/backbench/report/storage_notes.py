"""What a reader must be told of a case whose file is already quantized or in 16 bits."""

from backbench.analysis.rankings import RankedCase
from backbench.precisions import FLOATS
from backbench.records.row import Row
from backbench.wording import number


def of_arithmetic(row: Row) -> str | None:
    """Say so if a file that ran as stored computed otherwise than its precision suggests."""
    ran = row.ran_precision
    if row.precision.endswith("-weights") and ran == "int8":
        return "the runtime quantized the activations too, and most products ran in int8"
    if row.precision in ("int8-dynamic", "int16", "fp8") and ran in FLOATS:
        return f"most products ran in {ran}"
    if not row.file_role or not ran:
        return None
    if row.precision in ("fp16-weights", "bf16-weights") and ran == "fp32":
        return (
            f"the file is in {row.stored_weights}, but its products ran in fp32, so the time and "
            "the error are not those of 16-bit arithmetic"
        )
    if row.precision in (*FLOATS, "int8") and ran != row.precision:
        return f"most products ran in {ran}"
    return None


def for_answer(case: RankedCase) -> list[str]:
    row, notes = case.row, _of_file(case)
    if arithmetic := of_arithmetic(row):
        notes.append(f"{arithmetic[0].upper()}{arithmetic[1:]}.")
    if "as stored" not in (row.reference or ""):
        return notes
    if row.model_hash not in (None, case.record.source_hash):
        notes.append(
            "The reference is not in fp32 either, so accuracy leaves out what was lost in "
            "making the reference."
        )
    elif row.stored_weights not in (None, "fp32"):
        notes.append(
            f"The file's weights are {row.stored_weights}. Accuracy is against what the file "
            "itself says, so it leaves out what was lost in making it."
        )
    return notes


def _of_file(case: RankedCase) -> list[str]:
    """Tell of the file to use, where files are compared."""
    row, gain = case.row, case.over_baseline
    if row.file_role == "converted":
        return [f"This is {row.model_file} converted; `backbench build` writes that file."]
    if row.file_role != "compared" or row.file_mib is None:
        return []
    size = f"{row.model_file} takes {number(row.file_mib)} MiB"
    if gain and gain.baseline.model_file and gain.baseline.file_mib is not None:
        size += f", and {gain.baseline.model_file} {number(gain.baseline.file_mib)} MiB"
    return [f"{size}."]
