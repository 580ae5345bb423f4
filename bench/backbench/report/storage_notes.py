"""What a reader must be told of a case whose file is already quantized or in 16 bits."""

from backbench.precisions import FLOATS
from backbench.records.row import Row


def of_arithmetic(row: Row) -> str | None:
    """Say so if a file that ran as stored computed otherwise than its precision suggests."""
    if row.precision.endswith("-weights") and row.ran_precision == "int8":
        return "the runtime quantized the activations too, and most products ran in int8"
    if row.precision in ("int8-dynamic", "int16", "fp8") and row.ran_precision in FLOATS:
        return f"most products ran in {row.ran_precision}"
    return None


def for_answer(row: Row) -> list[str]:
    notes = []
    if arithmetic := of_arithmetic(row):
        notes.append(f"{arithmetic[0].upper()}{arithmetic[1:]}.")
    if row.stored_weights not in (None, "fp32") and "as stored" in (row.reference or ""):
        notes.append(
            f"The file's weights are {row.stored_weights}. Accuracy is against what the file "
            "itself says, so it leaves out what was lost in making it."
        )
    return notes
