"""`backbench cache`."""

import dataclasses

from rich.table import Column, Table

from backbench.cli.output import console, print_json
from backbench.errors import printable
from backbench.models.cache import Cache


def show(as_json: bool) -> None:
    cache = Cache()
    entries = cache.entries()
    total = sum(entry.size_bytes for entry in entries)
    if as_json:
        listed = [dataclasses.asdict(entry) | {"path": str(entry.path)} for entry in entries]
        print_json({"path": str(cache.root), "size_bytes": total, "entries": listed})
        return
    table = Table("kind", Column("size", justify="right"), "of", box=None, pad_edge=False)
    for entry in entries:
        table.add_row(entry.kind, _size(entry.size_bytes), printable(entry.label))
    if entries:
        console().print(table)
    print(f"{len(entries)} entries, {_size(total)}, in {cache.root}")


def clear(as_json: bool) -> None:
    cache = Cache()
    freed = cache.clear()
    if as_json:
        print_json({"path": str(cache.root), "freed_bytes": freed})
    else:
        print(f"Freed {_size(freed)} in {cache.root}")


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 2**20:,.1f} MiB"
