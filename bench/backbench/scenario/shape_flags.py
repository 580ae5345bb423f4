"""Reads trtexec's shape flags, and writes shapes as its flags or as benchmark_app's."""

import re
import shlex
from collections.abc import Iterable

from backbench.errors import BackbenchError
from backbench.records.inspection import Inspection, Tensor
from backbench.wording import listing, shell_word
from backbench_runners.protocol import Shapes

FORMAT = "trtexec"
_ENDS = ("min", "opt", "max")
_MAX_COMMAND = 256_000  # splitting a command takes a time that is quadratic in a word's length
_FLAG = re.compile(r"--((?:min|opt|max)?shapes|onnx)(?:=(.*))?", re.I | re.S)
_SHAPE = re.compile(
    r"\s*+(?:'([^']+)'|([^,]+?)):(scalar|[0-9]{1,10}(?:[xX][0-9]{1,10})*|)\s*(?:,|$)"
)


def are_in(text: str) -> bool:
    return bool(re.search(r"--(min|opt|max)?shapes[= ]", text, re.I))


def read(text: str, origin: str) -> Inspection:
    """Read the flags from a command, or from a script or a log that holds one."""
    flags = _flags(text, origin)
    model = flags.pop("onnx", None)
    given = {flag[:3]: _shapes(flag, value, origin) for flag, value in flags.items()}
    low, opt, high = (given.get(end, {}) for end in _ENDS)
    opt = opt or given.get("sha", {})
    if not opt or (low.keys(), high.keys()) not in ((opt.keys(), opt.keys()), (set(), set())):
        raise BackbenchError(
            f"{origin}: expected --minShapes, --optShapes and --maxShapes for the same inputs, "
            "or --optShapes or --shapes alone"
        )
    return Inspection(
        format=FORMAT,
        inputs=[ranged(n, low.get(n, s), s, high.get(n, s), origin) for n, s in opt.items()],
        details={"model": model, "shapes": given.get("sha")},
    )


def ranged(
    name: str, low: Iterable[int], opt: Iterable[int], high: Iterable[int], origin: str
) -> Tensor:
    """Check the three shapes that a file gives for an input."""
    low, opt, high = list(low), list(opt), list(high)
    ordered = all(0 <= a <= b <= c for a, b, c in zip(low, opt, high, strict=False))
    if not ordered or not len(low) == len(opt) == len(high):
        found = f"{name!r} has min {low}, opt {opt} and max {high}"
        raise BackbenchError(f"{origin}: {found}; expected one rank, and min <= opt <= max")
    return Tensor(name=name).within(low, high, opt=opt)


def _flags(text: str, origin: str) -> dict[str, str]:
    flags: dict[str, str] = {}
    for number, line in enumerate(re.sub(r"[\\^`] *\n", " ", text).splitlines(), start=1):
        if "--" not in line or line.lstrip().startswith("#") or "shapes" not in line.casefold():
            continue
        if len(line) > _MAX_COMMAND:
            raise BackbenchError(f"{origin}: a command has at most {_MAX_COMMAND:,} characters")
        try:
            words = shlex.split(re.sub(r"\\(?![' ])", "/", line))  # a backslash of Windows' stays
        except ValueError as error:
            raise BackbenchError(f"{origin}: command {number}: {error}") from error
        for word, following in zip(words, [*words[1:], ""], strict=True):
            if found := _FLAG.fullmatch(word):
                flag, value = found[1].casefold(), following if found[2] is None else found[2]
                if flags.setdefault(flag, value) != value:
                    raise BackbenchError(f"{origin}: --{found[1]} has two values; keep one profile")
    return flags


def _shapes(flag: str, text: str, origin: str) -> Shapes:
    shapes: Shapes = {}
    at = 0
    while at < len(text):
        if not (found := _SHAPE.match(text, at)) or (name := found[1] or found[2]) in shapes:
            expected = "NAME:1x3x224x224, once for each input"
            raise BackbenchError(f"{origin}: --{flag} has {text[at:][:80]!r}; expected {expected}")
        shapes[name], at = [int(size) for size in re.findall(r"\d+", found[3])], found.end()
    return shapes


def write(inputs: list[Tensor], tool: str) -> str:
    """Write the inputs' shapes as the tool's flags, quoted for this system's shell."""
    ends = [{tensor.name: _end(tensor, end) for tensor in inputs} for end in _ENDS]
    unknown = [name for shapes in ends for name, shape in shapes.items() if shape is None]
    if unknown or not inputs:
        what = f"of {listing(unknown)} is not known" if unknown else "of no input is given"
        raise BackbenchError(f"the range {what}; give a scenario with `[dims]`, or --input")
    low, opt, high = ({name: shape or [] for name, shape in shapes.items()} for shapes in ends)
    if tool == "trtexec":
        shown = zip(_ENDS, (low, opt, high), strict=True) if low != high else [("", opt)]
        words = [f"--{end}{'S' if end else 's'}hapes={_for_trtexec(s)}" for end, s in shown]
        return " ".join(map(shell_word, words))
    spans = {
        name: [a if a == b else f"{a}..{b}" for a, b in zip(low[name], high[name], strict=True)]
        for name in opt
    }
    words = ["-shape", ",".join(f"{n}[{','.join(map(str, s))}]" for n, s in spans.items())]
    if low != high:
        words += ["-data_shape", ",".join(f"{n}[{','.join(map(str, s))}]" for n, s in opt.items())]
    return " ".join(map(shell_word, words))


def _end(tensor: Tensor, end: str) -> list[int] | None:
    shape = getattr(tensor, end) or (tensor.max if end == "opt" else None) or tensor.shape
    return tensor.replace(shape=shape).static_shape


def _for_trtexec(shapes: Shapes) -> str:
    return ",".join(
        (f"'{name}'" if ":" in name else name) + ":" + ("x".join(map(str, shape)) or "scalar")
        for name, shape in shapes.items()
    )
