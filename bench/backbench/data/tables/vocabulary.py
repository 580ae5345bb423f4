"""What a column's name, or one of its cells, suggests that the column holds."""

import re

from backbench.data import media
from backbench.data.labels import Classes, fold

_TEXT = re.compile(
    r"(.* )?(text|sentence|review|comment|content|body|message|tweet|post|prompt|question|query|"
    r"answer|response|passage|paragraph|document|context|premise|hypothesis|title|headline|"
    r"summary|description|caption|transcript(ion)?|utterance|phrase|feedback|input)s?( ?[0-9ab])?"
)
_PLAIN_LABEL = re.compile(
    r"((gold|true|correct|class|target) ?)?labels?( ?(id|idx|index|name|text|str))?|"
    r"(class|target)( ?(id|idx|index|name))?|gold|(ground )?truth|y( true)?"
)
_LABEL = re.compile(
    r"(.* )?(label|class|target|gold|category|sentiment|polarity|emotion|intent|topic|expected)s?"
    r"( .*)?"
)
_PREDICTION = re.compile(r"(.* )?(pred|predicted|predictions?|guess|output)( .*)?")
_FILE = re.compile(r"(.* )?((file|image|img|audio|sound|wav|photo) ?(name|path|file)?|path)")
_ID = re.compile(r"(.* )?(id|idx|index|uid|uuid|guid|key|no|nr|row|url|link)|#|unnamed: .*")
_NUMBER = re.compile(r"[+-]?[0-9][0-9.,]*([eE][+-]?[0-9]+)?|true|false", re.I)
_WORD = re.compile(r"[^\s0-9@/\\=_]*[^\W0-9_][^\s0-9@/\\=_]*")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_LOOKED_AT = 300


def names_text(name: str) -> bool:
    return bool(_TEXT.fullmatch(_words(name))) and not names_plain_label(name)


def names_plain_label(name: str) -> bool:
    """Say whether a name can hardly be that of anything but the labels."""
    return bool(_PLAIN_LABEL.fullmatch(_words(name)))


def names_label(name: str) -> bool:
    if names_prediction(name) or names_text(name):
        return False
    return names_plain_label(name) or bool(_LABEL.fullmatch(_words(name)))


def names_prediction(name: str) -> bool:
    return bool(_PREDICTION.fullmatch(_words(name)))


def names_file(name: str) -> bool:
    return bool(_FILE.fullmatch(_words(name)))


def names_id(name: str) -> bool:
    return bool(_ID.fullmatch(_words(name))) and not names_label(name)


def is_usual_name(name: str) -> bool:
    """Say whether a cell is a name that columns often have, and no sentence that ends in one."""
    if len(name) > 40 or len(name.split()) > 2 or media.is_media(name):
        return False
    return any(test(name) for test in (names_text, names_label, names_file, names_id))


def could_be_name(cell: str) -> bool:
    return len(cell) <= 64 and count_words(cell) <= 3 and not re.search(r"[.!?。！？]\s*$", cell)  # noqa: RUF001


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def is_value(cell: str, classes: Classes) -> bool:
    """Say whether a cell is a number, a file or a class: what data has, and a header doesn't."""
    return len(cell) < _LOOKED_AT and (
        is_number(cell) or media.is_media(cell) or classes.is_name(cell)
    )


def count_words(cell: str) -> float:
    """Count the words at a cell's start. Ids, dates and addresses have none."""
    start = cell[:_LOOKED_AT]
    if unspaced := len(_UNSPACED.findall(start)):
        return max(unspaced / 2, len(start.split()))
    if sum(map(str.isdigit, start)) > sum(map(str.isalpha, start)):
        return 0
    return sum(1 for token in start.split() if len(token) < 40 and _WORD.fullmatch(token))


def _words(name: str) -> str:
    return fold(re.sub(r"(?<=[a-z])(?=[A-Z])|\.", " ", name[:_LOOKED_AT]))
