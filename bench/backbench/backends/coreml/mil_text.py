"""Parses the text of a Core ML program, as an .mlmodelc holds it."""

import functools
import json
import re
import threading
from pathlib import Path
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedInput

from backbench.backends.coreml.mil_program import Feature, Operation, Program, Value
from backbench.errors import BackbenchError
from backbench.parser_limits import MAX_DEPTH
from backbench.records.inspection import dtype_name

# The terminals are coarse and take spaces along, as the parser's time goes by the token. A web page
# drops each `<...` up to the next `>`, which leaves bare names, and for nested types a REMNANT.
_GRAMMAR = r"""
start: "program" "(" SCALAR ")" [attributes] "{" function+ "}"
function: header block _END?
header: "func" (NAME | TYPE) "(" declarations ")" [attributes]
block: "{" _statements? "}" "->" "(" names ")"
_statements: statement | _statements statement
statement: declarations "=" NAME "(" arguments ")" [attributes] nested _END
         | NAME "(" arguments ")" [attributes] _END -> effect
nested: (NAME? ("(" declarations ")")? block)*
declarations: (declaration (_COMMA declaration)*)?
declaration: (TYPE | NAME) NAME
names: (NAME (_COMMA NAME)*)?
?attributes: "[" arguments "]"
arguments: (KEY value (_COMMA KEY value)*)?
?value: NAME | SCALAR | NUMBERS | LITERAL
      | (TYPE | REMNANT | NAME) "(" (items | arguments) ")" -> typed
      | "[" items "]" | "(" items ")" | "{" items "}" | "{" "}" -> items
items: value (_COMMA value)*

LITERAL.5: /(\w+|tensor<\w+, \[\]>)\(("[^"\\]*"|[\w.+-]+)\)/
REMNANT.4: /(dict|tuple|list)(, (dict|tuple|list|tensor|string)>*){1,40}(?<=>)/
TYPE.3: /\w+<[^(){};="]{1,2000}?>(?=\s*[(\w])/
KEY.2: /\w+\s*=\s*/
_COMMA: /,\s*/
_END: /;\s*/
NUMBERS.2: /\[[-+\w.,\s]*\]/
SCALAR: /"(?:[^"\\]++|\\.)*+"|[-+]?\d[\w.+-]*|-(inf|nan)/
NAME: /[A-Za-z_]\w*/
%ignore /\s+/
"""
_TENSOR = re.compile(r"(?:state<)?tensor<\s*(\w+),\s*\[([^\]]*)\]")
_STACK_PER_LEVEL = 4


class _Typed(NamedTuple):
    type: str
    content: Any


@functools.lru_cache(maxsize=4096)
def _type(text: str) -> tuple[str, tuple[int | None, ...] | None]:
    """Read a type's dtype and shape. If it has lost its brackets, the dtype is `tensor`."""
    if not (found := _TENSOR.match(text)):
        name = text.partition("<")[0]
        return dtype_name(name), None if name in ("tensor", "list", "state", "dict") else ()
    sizes = found[2].replace(",", " ").split()
    shape = tuple(int(size) if size.isdecimal() else None for size in sizes)
    return dtype_name(found[1]), None if "*" in found[2] else shape


class _Reader(Transformer[Token, Any]):
    """Collects the functions as they are parsed, since the text may be cut off."""

    def __init__(self) -> None:
        super().__init__()
        self.programs: list[Program] = []

    items = names = declarations = nested = list
    typed = _Typed._make

    def arguments(self, parts: list[Any]) -> dict[str, Any]:
        keys = (key.partition("=")[0].rstrip() for key in parts[::2])
        return dict(zip(keys, parts[1::2], strict=True))

    def declaration(self, parts: list[Token]) -> Value:
        kind, name = (part.value for part in parts)
        return Value(name, *_type(kind), kind.startswith("state<"))

    def header(self, parts: list[Any]) -> None:
        name, _, opset = parts[0].removesuffix(">").partition("<")
        flexible = (parts[2] or {}).get("FlexibleShapeInformation")
        inputs = [_flexible(value, flexible) for value in parts[1]]
        self.programs.append(Program([name], opset or None, inputs))

    def statement(self, parts: list[Any]) -> None:
        results, op_type, arguments, attributes, nested = parts
        given = [*arguments.values(), *(attributes or {}).values()]
        inline = [Value("", *_type(part.type)) for part in given if isinstance(part, _Typed)]
        operands = {key: part.value for key, part in arguments.items() if isinstance(part, Token)}
        operation = Operation(op_type.value, results, operands, inline, bool(nested))
        self.programs[-1].operations.append(operation)

    def effect(self, parts: list[Any]) -> None:
        self.statement([[], *parts, []])

    def block(self, parts: list[Any]) -> list[str]:
        return [name.value for name in parts[-1]]

    def function(self, parts: list[Any]) -> None:
        self.programs[-1].outputs = parts[1]


@functools.lru_cache(maxsize=1)
def _compiled_grammar(_thread_id: int) -> tuple[Lark, _Reader]:
    """Compile the grammar, which is slow. Its reader has state, so threads never share one."""
    reader = _Reader()
    return Lark(_GRAMMAR, parser="lalr", transformer=reader), reader


def parse(text: str, path: Path, function: str = "main") -> Program:
    grammar, reader = _compiled_grammar(threading.get_ident())
    reader.programs = []
    parser = grammar.parse_interactive(text)
    stack, cut_off = parser.parser_state.state_stack, False
    try:
        for token in parser.iter_parse():
            if len(stack) > _STACK_PER_LEVEL * MAX_DEPTH:
                limit = f"the limit is about {MAX_DEPTH} levels"
                raise BackbenchError(f"{path}: line {token.line} is nested too deeply; {limit}")
        parser.feed_eof()  # type: ignore[no-untyped-call]
    except UnexpectedInput as error:
        # No statement ends after the fault, so the text just stops within one.
        at_end = getattr(getattr(error, "token", None), "type", "") == "$END"
        ends_well = text.rstrip().endswith("}") and not at_end
        cut_off = at_end or (not ends_well and ";" not in text[error.pos_in_stream :])
        if not (cut_off and reader.programs):
            near = text[max((error.pos_in_stream or 0) - 30, 0) :][:70]
            where = f"line {error.line}, column {error.column}, near {near!r}"
            fault = "it is cut off before its first function" if cut_off else f"at {where}"
            raise BackbenchError(f"{path}: not a valid MIL program: {fault}") from error
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise BackbenchError(f"{path}: its FlexibleShapeInformation is not valid") from error
    names = [program.functions[0] for program in reader.programs]
    chosen = reader.programs[names.index(function) if function in names else 0]
    chosen.functions = list(dict.fromkeys([*chosen.functions, *names]))
    chosen.cut_off = cut_off
    return chosen


def _flexible(value: Value, attribute: _Typed | None) -> Feature:
    """Find an input's shapes in its function's FlexibleShapeInformation."""

    def table(pairs: list[Any]) -> dict[str, Any]:
        return {json.loads(key): entry for key, entry in pairs}

    def numbers(entry: Any) -> Any:
        return json.loads(entry) if isinstance(entry, str) else list(map(numbers, entry))

    def own(pairs: list[Any]) -> Any:
        return numbers(table(pairs).get(value.name, []))

    sections = table(attribute.content[0]) if attribute else {}
    choices = {tuple(own(pairs)) for pairs in table(sections.get("EnumeratedShapes", [])).values()}
    return Feature(
        value=value,
        ranges=own(sections.get("RangeDims", [])),
        choices=[list(shape) for shape in choices if shape],
        default=own(sections.get("DefaultShapes", [])) or None,
    )
