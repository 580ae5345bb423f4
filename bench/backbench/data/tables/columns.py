"""Surveys a table's columns, chooses the one of inputs, and refuses to guess between two."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from backbench.data import media
from backbench.data.labels import Classes, fold
from backbench.data.tables import vocabulary
from backbench.data.tables.table import Table
from backbench.errors import BackbenchError
from backbench.wording import listing, printable, shell_word, short, suggest

SAMPLE_ROWS = 1000
MAX_CATEGORIES = 20
_SENTENCE_WORDS = 3


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user and the model say about a table."""

    inputs: Sequence[str] = ()
    label: str | None = None
    wants_labels: bool = False
    classes: Classes = field(default_factory=lambda: Classes(()))
    is_classification: bool = False

    def has_named(self, cell: str) -> bool:
        """Say whether the user has named this column. A number names one that has no header."""
        names = [*self.inputs, *filter(None, [self.label])]
        return any(not name.isdecimal() and fold(name) == fold(cell[:300]) for name in names)

    def knows(self, cell: str) -> bool:
        return self.has_named(cell) or vocabulary.is_usual_name(cell.strip())


@dataclass(eq=False)
class Column:
    """A column, with counts of what its first rows hold."""

    index: int
    name: str
    filled: int = 0
    nested: int = 0
    words: float = 0
    files: int = 0
    numbers: int = 0
    class_names: int = 0
    labels: int = 0
    distinct: set[str] = field(default_factory=set)
    """Its first few different values."""

    def add(self, cell: str | None, classes: Classes) -> None:
        if cell is None:
            self.nested += 1
        elif cell := cell.strip():
            self.filled += 1
            self.files += media.is_media(cell)
            if is_number := vocabulary.is_number(cell):
                self.numbers += 1
            else:
                self.words += vocabulary.count_words(cell)
            if len(cell) < 300 and classes.accepts(cell):
                self.labels += 1
                self.class_names += not is_number
            if len(self.distinct) <= 4 * MAX_CATEGORIES:
                self.distinct.add(cell[:300])

    def is_mostly(self, amount: int) -> bool:
        return 2 * amount > self.filled

    @property
    def holds_files(self) -> bool:
        return self.is_mostly(self.files)

    @property
    def holds_sentences(self) -> bool:
        return self.words >= _SENTENCE_WORDS * max(self.filled, 1)

    @property
    def holds_class_names(self) -> bool:
        return self.is_mostly(self.class_names * (2 if self.holds_categories else 1))

    @property
    def holds_categories(self) -> bool:
        return 0 < len(self.distinct) <= min(MAX_CATEGORIES, self.filled / 2)


def survey(table: Table, classes: Classes) -> list[Column]:
    columns = [Column(index, name) for index, name in enumerate(table.columns)]
    rows = 0
    for row in islice(table.rows(range(len(columns))), SAMPLE_ROWS):
        rows += 1
        for column, cell in zip(columns, row.cells, strict=True):
            column.add(cell, classes)
    if not rows or not columns:
        raise BackbenchError(f"{table.path}: found no samples")
    return columns


def named(table: Table, columns: list[Column], name: str, flag: str) -> Column:
    found = [column for column in columns if column.name == name]
    found = found or [column for column in columns if fold(column.name) == fold(name)]
    if not found:
        advice = printable(suggest(name, map(short, table.columns)))
        raise BackbenchError(f"{table.path}: {flag} names no column {name!r}; {advice}")
    if len(found) > 1:
        raise BackbenchError(f"{table.path}: {len(found)} columns are named {name!r}; rename one")
    return found[0]


def refuse_equal_names(table: Table, columns: list[Column]) -> None:
    name, times = Counter(column.name for column in columns).most_common(1)[0]
    if times > 1:
        raise BackbenchError(f"{table.path}: {times} columns are named {short(name)!r}; rename one")


def choose_input(table: Table, columns: list[Column], prefers_files: bool) -> Column:
    """Choose the only column of texts or files."""
    files = [column for column in columns if column.holds_files]
    fitting = files if files and prefers_files else _likeliest_texts(columns, files)
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        refuse_equal_names(table, fitting)
        first, second = (as_argument(column) for column in fitting[:2])
        pair = "" if files else f", or two for pairs, as in --input {first} --input {second}"
        raise BackbenchError(
            f"{table.path}: the input could be any of the columns {quoted_names(fitting)}; "
            f"name one, as in --input {first}{pair}"
        )
    if empty := [c for c in columns if vocabulary.names_text(c.name) and not c.filled + c.nested]:
        raise BackbenchError(f"{table.path}: the column {quoted_names(empty)} is empty")
    problem = f"{table.path}: found no column of texts, or of images' or sounds' paths"
    if nested := [column for column in columns if column.nested]:
        raise BackbenchError(
            f"{problem}; {quoted_names(nested)} holds lists, objects or bytes: "
            "save texts as plain strings, and images and sounds as files"
        )
    names = listing((repr(short(name)) for name in table.columns), 10)
    fix = "name one with --input"
    if all(column.is_mostly(column.numbers) for column in columns[:-1] or columns):
        fix += ", or, if the numbers are the model's input, save each row as an .npz file"
    raise BackbenchError(f"{problem}, among {names}; {fix}")


def _likeliest_texts(columns: list[Column], files: list[Column]) -> list[Column]:
    """List the columns that fit best: sentences and usual names go before a word or two."""
    texts = [column for column in columns if column not in files and _could_be_text(column)]
    variety = max((len(column.distinct) for column in texts + files), default=0)
    fullest = max((column.filled for column in texts + files), default=0)

    def is_aside(column: Column) -> bool:
        repeats = column.holds_categories and 2 * len(column.distinct) <= variety
        return repeats or 2 * column.filled < fullest

    texts = [c for c in texts if vocabulary.names_text(c.name) or not is_aside(c)]
    likely = [c for c in texts if c.holds_sentences or vocabulary.names_text(c.name)]
    # A usual name over a word or two doesn't outweigh another column that has as many.
    if likely and not any(column.holds_sentences for column in likely):
        least = min(column.words / column.filled for column in likely)
        likely = [c for c in texts if c in likely or c.words / c.filled > max(least, 1)]
    return files + likely or texts


def _could_be_text(column: Column) -> bool:
    if not column.filled or column.is_mostly(column.numbers):
        return False
    if vocabulary.names_text(column.name):
        return True
    if column.holds_class_names or vocabulary.names_plain_label(column.name):
        return False
    tests = (vocabulary.names_id, vocabulary.names_file, vocabulary.names_label)
    if any(test(column.name) for test in tests):
        return column.holds_sentences and not column.holds_categories
    return column.words >= column.filled / 2


def quoted_names(columns: list[Column]) -> str:
    return listing((repr(short(column.name)) for column in columns), 10)


def as_argument(column: Column) -> str:
    return shell_word(printable(column.name))
