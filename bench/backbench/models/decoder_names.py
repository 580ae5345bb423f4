"""Tells from their names which of a folder's files generate together. It opens none of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from backbench.errors import BackbenchError
from backbench.wording import listing

PartFiles = dict[str, str]
"""The files of `encoder`, `decoder` and `decoder_with_past`, those that exist, in that order."""

_NAME = re.compile(
    r"(?P<prefix>(.*/)?(openvino_)?)"
    r"(?P<stem>model|encoder_model|decoder_model_merged|decoder_model|decoder_with_past_model)"
    r"(?P<variant>[_.-][^/]*)?(?P<extension>\.onnx|\.xml)",
    re.IGNORECASE,
)
_ENCODER, _FIRST, _LATER = "encoder_model", "decoder_model", "decoder_with_past_model"
_MERGED, _WHOLE = "decoder_model_merged", "model"


@dataclass(frozen=True)
class _Export:
    """What the names of one export's files share."""

    prefix: str
    variant: str
    """Such as "_quantized"."""
    extension: str


def _parse(name: str) -> tuple[_Export, str] | None:
    if not (match := _NAME.fullmatch(name)):
        return None
    shared = (match[key] or "" for key in ("prefix", "variant", "extension"))
    return _Export(*(text.casefold() for text in shared)), match["stem"].casefold()


def _exports(names: Sequence[str]) -> dict[_Export, dict[str, str]]:
    """Group the files by export, and within it by stem."""
    exports: dict[_Export, dict[str, str]] = {}
    for name in names:
        if parsed := _parse(name):
            exports.setdefault(parsed[0], {})[parsed[1]] = name
    return exports


def forms_in(names: Sequence[str], label: str) -> list[PartFiles]:
    """List the forms of the export that a folder stands for, the best one first.

    That is the export whose names have no suffix such as `_fp16`, or else the only one.
    """
    exports = _exports(names)
    usable = {export: forms for export, stems in exports.items() if (forms := _forms(stems))}
    plain = [export for export in usable if not export.variant]
    if not plain and len(usable) > 1:
        decoders = [forms[0]["decoder"] for forms in usable.values()]
        raise BackbenchError(
            f"{label}: found {len(decoders)} decoders, and none is the plain export: "
            f"{listing(decoders, 20)}; name one, such as {label}/{decoders[0]}"
        )
    if not (chosen := min(plain or usable, key=lambda one: len(one.prefix), default=None)):
        return []
    _check_encoder(chosen, exports, label)
    return usable[chosen]


def _forms(stems: dict[str, str]) -> list[PartFiles]:
    """Prefer two decoders to a merged one, whose `If` node hides its layers from quantization."""
    encoder = {"encoder": stems[_ENCODER]} if _ENCODER in stems else {}
    forms = [{"decoder": stems[_WHOLE]}] if _WHOLE in stems and not encoder else []
    if _FIRST in stems and _LATER in stems:
        forms.append({"decoder": stems[_FIRST], "decoder_with_past": stems[_LATER]})
    forms += [{"decoder": stems[stem]} for stem in (_MERGED, _FIRST) if stem in stems]
    return [encoder | form for form in forms]


def form_with(name: str, names: Sequence[str], label: str) -> PartFiles:
    """Find the files that go with one that the user named, among the `names` beside it."""
    if not (parsed := _parse(name)) or parsed[1] == _WHOLE:
        return {"decoder": name}
    exports = _exports([*names, name])
    forms = _forms(exports[parsed[0]])
    if not (form := next((form for form in forms if name in form.values()), None)):
        needed = _respelt(name, _FIRST)
        raise BackbenchError(f"{label}: {name} can't generate alone; expected {needed} beside it")
    _check_encoder(parsed[0], exports, label)
    return form


def _check_encoder(export: _Export, exports: dict[_Export, dict[str, str]], label: str) -> None:
    """Refuse a decoder whose encoder is there only in other precisions, rather than choose one."""
    others = [
        stems[_ENCODER]
        for other, stems in exports.items()
        if _ENCODER in stems and other.prefix == export.prefix
    ]
    if others and _ENCODER not in exports[export]:
        decoder = next(iter(exports[export].values()))
        raise BackbenchError(
            f"{label}: found no {_respelt(decoder, _ENCODER)} for {decoder}, only "
            f"{listing(others, 20)}; to use one of those, copy it to that name"
        )


def _respelt(name: str, stem: str) -> str:
    """Name another file of the same export."""
    return _NAME.sub(rf"\g<prefix>{stem}\g<variant>\g<extension>", name)
