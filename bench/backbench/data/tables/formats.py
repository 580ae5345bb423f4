"""Chooses the reader of a file by its suffix, and says what to save other files as."""

from pathlib import Path

from backbench import file_kinds, parser_limits
from backbench.data import media
from backbench.data.tables import delimited, json_lines, parquet, text_lines
from backbench.data.tables.columns import Request
from backbench.data.tables.table import MAX_TEXT_MIB, Table
from backbench.errors import BackbenchError

_EXPECTED = "a .csv, .tsv, .jsonl, .parquet or .txt file, or a folder of images or sounds"
_ADVICE = {
    (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"): (
        'a spreadsheet can\'t be read; save the sheet as "CSV UTF-8"'
    ),
    (".json",): (
        "JSON is read with one object on each line; save it so as .jsonl (in pandas, with "
        '`to_json(orient="records", lines=True)`)'
    ),
    (".arrow", ".feather", ".orc", ".avro", ".h5", ".hdf5", ".db", ".sqlite", ".xml"): (
        "this kind of table can't be read; save it as .parquet or .csv"
    ),
    (".pkl", ".pickle", ".joblib", ".pt", ".pth"): (
        "a pickle is never opened, because loading it can run code; save it as .parquet or .csv"
    ),
    (".docx", ".doc", ".odt", ".rtf", ".pdf", ".md"): (
        "a document can't be read; save it as .txt, with a sample on each line"
    ),
    (".npz", ".npy"): "arrays are read from a folder of .npz files; name the folder",
    (".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar", ".zip", ".tar"): (
        "a compressed file or an archive can't be read; unpack it, and name the table or folder"
    ),
}
_MAX_SERVER_ERROR_BYTES = 512


def read(path: Path, request: Request) -> Table:
    if not path.is_file():
        raise BackbenchError(f"{path}: data is read more than once, so save it as a file")
    suffix, size_bytes = path.suffix.casefold(), path.stat().st_size
    if suffix not in (".csv", ".tsv", ".jsonl", ".ndjson", ".txt", ".parquet"):
        raise BackbenchError(_explain_suffix(path))
    kind = file_kinds.by_content(path)
    if kind in (file_kinds.LFS_POINTER, file_kinds.HTML) or (
        kind == file_kinds.SERVER_ERROR and size_bytes < _MAX_SERVER_ERROR_BYTES
    ):
        raise BackbenchError(file_kinds.explain(path, "data", ""))
    if suffix == ".parquet":
        return parquet.read(path)
    parser_limits.check_size(path, "a text file of data", size_bytes, MAX_TEXT_MIB)
    if suffix == ".txt":
        return text_lines.read(path, request.classes)
    if suffix in (".csv", ".tsv"):
        return delimited.read(path, request)
    return json_lines.read(path)


def _explain_suffix(path: Path) -> str:
    if media.is_media(path.name):
        return f"{path}: one file is too little data; name the folder of images or sounds"
    for suffixes, advice in _ADVICE.items():
        if path.suffix.casefold() in suffixes:
            return f"{path}: {advice}"
    return file_kinds.explain(path, "data", f"expected {_EXPECTED}")
