"""Evaluating a print format's arguments for a sample. Nothing in a format is run as code."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pyunwind.arch.bits import signed
from pyunwind.columnar.arrays import ADDRESS_MASK
from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from pyunwind.perfdata.tracepoints import Tracepoint
    from pyunwind.perfdata.tracing.syntax import Node

Fields = Mapping[str, Any]
Getter = Callable[[Fields], Any]

_OPERATORS: dict[str, Callable[..., Any]] = {
    "|": operator.or_,
    "^": operator.xor,
    "&": operator.and_,
    "~": operator.invert,
    "!": operator.not_,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "+": operator.add,
    "*": operator.mul,
    "-": lambda first, second=None: -first if second is None else first - second,
    "/": lambda first, second: second and (first & ADDRESS_MASK) // second,
    "%": lambda first, second: second and (first & ADDRESS_MASK) % second,
    "<<": lambda value, bits: value << (bits & 63),
    ">>": lambda value, bits: (value & ADDRESS_MASK) >> (bits & 63),
    "||": lambda first, second: bool(first or second),
    "&&": lambda first, second: bool(first and second),
}
_SIZES = {1: r"char|bool|[us]8|int8_t", 2: r"short|[us]16|int16_t", 4: r"(?<!long )\bint\b|[us]32|int32_t"}
_WHOLE_FIELD = ("__get_str", "__get_rel_str", "__get_dynamic_array", "__get_rel_dynamic_array")


def size_of(type_name: str) -> int:
    if "*" in type_name or "long" in type_name:
        return 8
    return next((size for size, names in _SIZES.items() if re.search(names, type_name)), 8)


class Evaluator:
    """Numbers are 64 bits wide, and signed. A name that the kernel left unresolved is 0, as in perf."""

    def __init__(self, tracepoint: Tracepoint) -> None:
        self._fields = {field.name: field for field in tracepoint.fields}
        self._byte_order = tracepoint.byte_order

    def getter(self, node: Node) -> Getter:
        """Raises FormatError for what cannot be printed."""
        compiled = self._compile(node)
        return compiled if callable(compiled) else lambda _: compiled

    def _compile(self, node: Node) -> Any:
        """Return a getter, or a constant's value."""
        kind, *parts = node
        if kind in ("number", "text"):
            return signed(parts[0], 64) if kind == "number" else parts[0]
        if kind == "name":
            return 0
        if kind == "field":
            if parts[0] not in self._fields:
                raise FormatError(f"a print format names the unknown field {parts[0]}")
            return operator.itemgetter(parts[0])
        if kind == "call":
            return self._call(*parts)
        if kind == "?":
            test, yes, no = map(self.getter, parts)
            return lambda fields: yes(fields) if test(fields) else no(fields)
        if kind == "cast":
            bits, is_unsigned = 8 * size_of(parts[0]), re.search(r"unsigned|\b_*u(int)?\d", parts[0])
            narrow = (
                (lambda value: value % (1 << bits)) if is_unsigned else (lambda value: signed(value, bits))
            )
            return self._compile(parts[1]) if bits == 64 else self._apply(narrow, parts[1])
        if kind == "[]" and len(parts) == 2 and parts[0][0] == "field":
            size = self._item_size(parts[0][1])
            return self._apply(lambda data, index: self._items(data, size)[index], *parts)
        if kind not in _OPERATORS:
            raise FormatError(f"a print format has {kind} where a value belongs")
        operate = _OPERATORS[kind]
        return self._apply(lambda *values: signed(int(operate(*(signed(v, 64) for v in values))), 64), *parts)

    def _apply(self, function: Callable[..., Any], *operands: Node) -> Any:
        compiled = list(map(self._compile, operands))
        if not any(map(callable, compiled)):
            return function(*compiled)
        return lambda fields: function(*(each(fields) if callable(each) else each for each in compiled))

    def _item_size(self, name: str) -> int:
        field = self._fields[name]
        count = re.search(r"\[(\d+)\]", field.declaration)
        return field.size // int(count[1]) if count else size_of(field.declaration.replace(name, ""))

    def _items(self, data: bytes | str, size: int) -> list[int]:
        data = _bytes(data)
        return [int.from_bytes(data[at : at + size], self._byte_order) for at in range(0, len(data), size)]

    def _call(self, name: str, *arguments: Node) -> Any:
        if name in _WHOLE_FIELD or name == "__get_dynamic_array_len":
            field = "field", arguments[0][1]
            return self._compile(field) if name in _WHOLE_FIELD else self._apply(len, field)
        if name == "sizeof":
            return size_of(str(arguments[0][1]))
        if name == "__builtin_expect":
            return self._compile(arguments[0])
        if name.startswith("__print_symbolic"):
            symbols = dict(reversed(list(self.names(arguments[1:]))))
            return self._apply(lambda v: symbols.get(v & ADDRESS_MASK, hex(v & ADDRESS_MASK)), arguments[0])
        if name.startswith("__print_flags"):
            flags = list(self.names(arguments[2:]))
            return self._apply(lambda value, gap: gap.join(_flag_names(value, flags)), *arguments[:2])
        if name in ("__print_hex", "__print_hex_str"):
            gap = "" if name.endswith("str") else " "
            return self._apply(lambda data, n: gap.join(f"{b:02x}" for b in _bytes(data)[:n]), *arguments)
        if name == "__print_array":
            return self._apply(
                lambda data, n, size: "{" + ",".join(map(hex, self._items(data, size)[:n])) + "}", *arguments
            )
        raise FormatError(f"a print format calls {name}, which only the kernel has")

    def names(self, pairs: tuple[Node, ...]) -> Iterator[tuple[int, str]]:
        """Read each `{value, "name"}`. An enumerator whose value the kernel did not fill in is left out."""
        for pair in pairs:
            if pair[0] == "list" and len(pair) == 3 and pair[2][0] == "text" and not _has_name(pair[1]):
                yield self._compile(pair[1]) & ADDRESS_MASK, pair[2][1]


def _bytes(data: bytes | str) -> bytes:
    return data.encode() if isinstance(data, str) else data


def _has_name(node: Node) -> bool:
    return node[0] == "name" or any(_has_name(part) for part in node[1:] if isinstance(part, tuple))


def _flag_names(value: int, flags: list[tuple[int, str]]) -> Iterator[str]:
    value &= ADDRESS_MASK
    if not value:
        yield from [name for mask, name in flags if not mask][:1]
    for mask, name in flags:
        if mask and value & mask == mask:
            value &= ~mask
            yield name
    if value:
        yield hex(value)
