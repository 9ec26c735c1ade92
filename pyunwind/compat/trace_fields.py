"""Tracepoint fields as perf hands them to Python, and the names that the kernel has for their values."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from pyunwind.perfdata.tracepoints import Tracepoint

MAX_PRINT_FORMAT = 1 << 20

_WORD = (1 << 64) - 1
_OPERATORS: dict[type, Callable[..., int]] = {
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
    ast.BitXor: operator.xor,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: lambda value, bits: value << min(bits, 64),
    ast.RShift: operator.rshift,
    ast.Invert: operator.invert,
    ast.USub: operator.neg,
}


def field_values(tracepoint: Tracepoint, raw: bytes) -> dict[str, Any]:
    """Scripts are written for perf, in which only a 64-bit field can be negative."""
    values: dict[str, Any] = tracepoint.decode(raw)
    for field in tracepoint.fields:
        value = values[field.name]
        if isinstance(value, bytes):
            values[field.name] = bytearray(value)
        elif isinstance(value, int) and value < 0 and field.size < 8:
            values[field.name] = value + (1 << 8 * field.size)
    return values


class ValueNames(NamedTuple):
    field: str
    delimiter: str | None
    """Between the names of flags; None for an enumeration."""
    names: dict[int, str]


def value_names(print_format: str) -> Iterator[ValueNames]:
    """Read each `__print_flags(REC->field, "|", {1, "A"}, ...)` and `__print_symbolic(REC->field, ...)`."""
    for call in re.split(r"__print_(?=flags|symbolic)", print_format[:MAX_PRINT_FORMAT])[1:]:
        head = call.partition("{")[0]
        field, delimiter = re.search(r"REC->(\w+)", head), re.search(r'"([^"]*)"', head)
        names = {}
        for expression, name in re.findall(r'\{([^{}",]*), ?"([^"]*)" ?\}', call):
            # An enumerator whose value the kernel did not fill in cannot be named.
            with suppress(SyntaxError, KeyError, ValueError, RecursionError, MemoryError):
                names[_constant(expression)] = name
        if field:
            yield ValueNames(
                field[1], delimiter[1] if delimiter and call.startswith("flags") else None, names
            )


def _constant(expression: str) -> int:
    """Without its casts and its numbers' suffixes, a C constant is one of Python's."""
    expression = re.sub(r"\( ?[A-Za-z_][\w ]*\)(?= ?[\d(~-])", "", expression)
    expression = re.sub(r"(?<=[\da-fA-F])[uUlL]{1,3}\b", "", expression)
    return _evaluate(ast.parse(re.sub(r"\b0(?=\d)", "0o", expression).strip(), mode="eval").body)


def _evaluate(node: ast.expr) -> int:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right)) & _WORD
    if isinstance(node, ast.UnaryOp):
        return _OPERATORS[type(node.op)](_evaluate(node.operand)) & _WORD
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value & _WORD
    raise ValueError("not a number")
