"""Reads a Parquet table in small batches, whatever the size of its row groups."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from backbench import file_kinds
from backbench.data.tables.table import Row, Table, check_extent
from backbench.errors import BackbenchError

_BATCH_ROWS = 256
_BUFFER_BYTES = 2**16


def read(path: Path) -> Table:
    import pyarrow as pa

    with _opened(path) as file:
        schema = file.schema_arrow
        check_extent(path, file.metadata.num_rows, len(schema))
    names = schema.names
    if len(set(names)) < len(names):
        raise BackbenchError(f"{path}: two columns have the same name; rename one")
    plain = {field.name for field in schema if _is_plain(field.type)}

    def rows(columns: Sequence[int]) -> Iterator[Row]:
        wanted = [names[column] for column in columns]
        read = [name for name in dict.fromkeys(wanted) if name in plain]
        number = 0
        with _opened(path) as file:
            for batch in file.iter_batches(_BATCH_ROWS, columns=read, use_threads=False):
                values = {name: batch[name].cast(pa.large_string()).to_pylist() for name in read}
                for at in range(batch.num_rows):
                    number += 1
                    cells = [values[name][at] or "" if name in plain else None for name in wanted]
                    yield Row(f"{path.name}, row {number}", cells)

    return Table(path, names, rows, _class_names(schema))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        message = f"{path}: not a readable Parquet table ({str(error).strip()[:200]})"
        if (kind := file_kinds.by_content(path)) and ".parquet" not in kind.suffixes:
            message = file_kinds.explain(path, "a Parquet table", "")
        raise BackbenchError(message) from error


def _is_plain(kind: Any) -> bool:
    from pyarrow import types

    if types.is_dictionary(kind):
        return _is_plain(kind.value_type)
    texts = (types.is_string, types.is_large_string, types.is_string_view, types.is_null)
    numbers = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    return any(test(kind) for test in (*texts, *numbers))


def _class_names(schema: Any) -> dict[int, list[str]]:
    """Read the names that Hugging Face's `datasets` stores for the numbers in a column."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            schema.names.index(name): [str(each) for each in feature["names"]]
            for name, feature in features.items()
            if isinstance(feature, dict) and "names" in feature
        }
    except (TypeError, KeyError, ValueError, AttributeError, RecursionError):
        return {}
