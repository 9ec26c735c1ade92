"""Tracepoint fields as perf hands them to Python, and the names that the kernel has for their values."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from pyunwind.perfdata.tracepoints import Tracepoint
    from pyunwind.perfdata.tracing.syntax import Node


def field_values(tracepoint: Tracepoint, raw: bytes) -> dict[str, Any]:
    """Scripts are written for perf, in which only a 64-bit field can be negative."""
    values: dict[str, Any] = tracepoint.decode(raw)
    for field in tracepoint.fields:
        value = values[field.name]
        if isinstance(value, bytes):
            values[field.name] = bytearray(value)
        elif isinstance(value, int) and value < 0 and field.size < 8:
            values[field.name] = value + (1 << (8 * field.size))
    return values


class ValueNames(NamedTuple):
    field: str
    delimiter: str | None
    """Between the names of flags; None for an enumeration."""
    names: dict[int, str]


def value_names(tracepoint: Tracepoint) -> Iterator[ValueNames]:
    """Read each `__print_flags(REC->field, "|", {1, "A"}, ...)` and `__print_symbolic(REC->field, ...)`."""
    from pyunwind.perfdata.tracing.syntax import parse
    from pyunwind.perfdata.tracing.values import Evaluator

    with suppress(FormatError, TypeError, IndexError, RecursionError):
        for call in _nodes("call", ("list", *parse(tracepoint.print_format))):
            has_flags = call[1].startswith("__print_flags")
            field = next(_nodes("field", call), None)
            if field and (has_flags or call[1].startswith("__print_symbolic")):
                names = dict(Evaluator(tracepoint).names(call[3:]))
                yield ValueNames(field[1], call[3][1] if has_flags else None, names)


def _nodes(kind: str, node: Node) -> Iterator[Node]:
    if node[0] == kind:
        yield node
    for part in node[1:]:
        if isinstance(part, tuple):
            yield from _nodes(kind, part)
