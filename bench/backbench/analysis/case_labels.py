"""Names and orders the cases of one ranking."""

from backbench.backends.catalog import installed
from backbench.records.row import Row


def target_label(row: Row, variant: str, show_threads: bool) -> str:
    has_threads = show_threads and row.threads and not row.is_estimated
    threads = f"threads={row.threads}" if has_threads else None
    software = row.device_kind if row.is_software else None
    details = ",".join(filter(None, (software, variant, threads)))
    return f"{row.target} [{details}]" if details else row.target


def place_in_table(row: Row, label: str) -> tuple[bool, str, bool, int]:
    """Order cases by target and precision. The reference comes before the other files."""
    target = row.target if row.file_role else label
    rank = installed().precision_rank(row.precision)
    return row.is_estimated, target, row.file_role != "reference", rank
