"""Evaluates the part of GitHub's expression language that backbench's workflows use."""

import json
import re

_TOKEN = re.compile(r"'(?:[^']|'')*'|&&|\|\||[=!]=|!|\.[\w-]+|[A-Za-z_]\w*|\d+|[(), \n]")
_EMBEDDED = re.compile(r"\$\{\{((?:'(?:[^']|'')*'|[^'}])*)\}\}")
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not ", "\n": " "}


class Context(dict):
    """An object in which a missing property is empty, as are that one's own properties."""

    def __getitem__(self, name):
        value = self.get(name, _EMPTY)
        return Context(value) if isinstance(value, dict) else value


class _Empty(str):
    def __getitem__(self, name):
        return self


_EMPTY = _Empty()


def text_of(value):
    return json.dumps(value) if isinstance(value, bool | int) else value


def evaluate(expression, contexts, status="success"):
    def python(token):
        if token[0] == "'":
            return repr(token[1:-1].replace("''", "'"))
        return f"[{token[1:]!r}]" if token[0] == "." else _OPERATORS.get(token, token)

    tokens = _TOKEN.findall(expression)
    assert "".join(tokens) == expression, f"not understood: {expression}"
    functions = {
        "always": lambda: True,
        "cancelled": lambda: status == "cancelled",
        "success": lambda: status == "success",
        "startsWith": str.startswith,
        "endsWith": str.endswith,
        "format": lambda text, *values: text.format(*values),
        "toJSON": json.dumps,
        "fromJSON": lambda text: Context(value=json.loads(text))["value"],
    }
    names = {name: Context(value) for name, value in contexts.items()}
    return eval("".join(map(python, tokens)).strip(), {"__builtins__": functions}, names)


def expand(value, contexts):
    """Replace the expressions in a value. One that is the whole value keeps its type."""
    if isinstance(value, dict):
        return {name: expand(inner, contexts) for name, inner in value.items()}
    if not isinstance(value, str):
        return value
    if whole := _EMBEDDED.fullmatch(value):
        return evaluate(whole[1], contexts)
    return _EMBEDDED.sub(lambda found: text_of(evaluate(found[1], contexts)), value)


def holds(condition, contexts, status):
    """Say whether a step or job runs. Without a status function, it needs earlier success."""
    expression = (condition or "success()").removeprefix("${{").removesuffix("}}")
    if not re.search(r"(always|cancelled|success)\(\)", expression):
        expression = f"success() && ({expression})"
    return bool(evaluate(expression, contexts, status))
