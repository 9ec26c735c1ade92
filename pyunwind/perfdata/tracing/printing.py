"""A tracepoint's text, by the kernel's print format. Documentation/core-api/printk-formats.rst"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from pyunwind.arch.bits import signed
from pyunwind.columnar.arrays import ADDRESS_MASK
from pyunwind.columnar.strings import c_string
from pyunwind.errors import FormatError
from pyunwind.perfdata.tracing.syntax import parse
from pyunwind.perfdata.tracing.values import Evaluator, Fields, Getter

if TYPE_CHECKING:
    from pyunwind.perfdata.tracepoints import Tracepoint

KernelName = Callable[[int], tuple[str, int] | None]
"""The function at a kernel address, and how far into it that is."""

MAX_WIDTH = 1024
_CONVERSION = re.compile(
    r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|L|z|Z|t|j)?(p[A-Za-z0-9]*|.)", re.DOTALL
)
_BITS = {"hh": 8, "h": 16, None: 32}
_MISMATCHES = (
    FormatError,
    TypeError,
    ValueError,
    LookupError,
    ArithmeticError,
    AttributeError,
    RecursionError,
)
"""What evaluating raises where a format does not suit its arguments."""


class TracePrinter:
    """Where the format cannot be followed, the fields print as `name=value`."""

    def __init__(self, tracepoint: Tracepoint, kernel_name: KernelName) -> None:
        self._tracepoint, self._kernel_name = tracepoint, cache(kernel_name)
        self._parts: list[Getter] | None = None
        with suppress(*_MISMATCHES, StopIteration, RuntimeError):
            self._parts = list(self._compile())

    def text(self, raw: bytes) -> str:
        fields = self._tracepoint.decode(raw)
        if self._parts is not None:
            with suppress(*_MISMATCHES):
                return "".join([part(fields) for part in self._parts]).removesuffix("\n")
        return " ".join(
            f"{name}={value.hex() if isinstance(value, bytes) else value}"
            for name, value in fields.items()
            if not name.startswith("common_")
        )

    def _compile(self) -> Iterator[Getter]:
        (_, layout), *nodes = parse(self._tracepoint.print_format)
        arguments, done = map(Evaluator(self._tracepoint).getter, nodes), 0
        for found in _CONVERSION.finditer(layout):
            yield _constant(layout[done : found.start()] + "%" * (found[5] == "%"))
            done = found.end()
            if found[5] != "%":
                width, precision = (
                    next(arguments)
                    if digits == "*"
                    else _constant(None if digits is None else int(digits or 0))
                    for digits in found.group(2, 3)
                )
                yield self._conversion(found[1], width, precision, found[4], found[5], next(arguments))
        yield _constant(layout[done:])

    def _conversion(
        self, flags: str, width: Getter, precision: Getter, length: str | None, kind: str, value: Getter
    ) -> Getter:
        def convert(fields: Fields) -> str:
            given, digits = value(fields), precision(fields)
            # From a "*", a negative width pads on the right, and a negative precision is as good as none.
            room, digits = width(fields), None if digits is None or digits < 0 else digits
            own, room = flags + "-" * (room < 0), min(abs(room), MAX_WIDTH)
            if kind in "diuxXo":
                bits = _BITS.get(length, 64)
                number = signed(given, bits) if kind in "di" else given % (1 << bits)
                # Python gives 0 a prefix too, and spells octal's otherwise.
                own = own if number and kind != "o" else own.replace("#", "")
                fewest = int(kind == "o" and "#" in flags and number) and len(f"0{number:o}")
                return f"%{own}*.*{kind}" % (room, min(max(digits or 0, fewest), MAX_WIDTH), number)
            if kind == "s":
                text = given if isinstance(given, str) else _not_text(given)
                text = text[:digits]
            else:
                text = chr(given & 0xFF) if kind == "c" else self._pointer(kind, given)
            return text.ljust(room) if "-" in own else text.rjust(room)

        return convert

    def _pointer(self, kind: str, value: Any) -> str:
        if kind[0] != "p":
            raise FormatError(f"a print format has the conversion %{kind}")
        if kind[1:2] in ("I", "i", "M", "m", "U"):
            return _address(kind[1:], value)
        address = value & ADDRESS_MASK
        if kind[1:2] in ("S", "s", "F", "f") and (found := self._kernel_name(address)):
            return f"{found[0]}+{found[1]:#x}" if kind[1].isupper() else found[0]
        return hex(address) if address else "(nil)"


def _constant(value: object) -> Getter:
    return lambda _: value


def _not_text(value: int | bytes) -> str:
    """A pointer to a string in the kernel's memory is all that was recorded of it."""
    return f"{value & ADDRESS_MASK:x}" if isinstance(value, int) else c_string(value)


def _address(kind: str, data: bytes) -> str:
    from ipaddress import IPv4Address, IPv6Address

    if kind == "I4":
        return str(IPv4Address(data[:4]))
    if kind in ("I6", "I6c"):
        address = IPv6Address(data[:16])
        return (
            f"::ffff:{address.ipv4_mapped}"
            if address.ipv4_mapped and kind == "I6c"
            else (address.compressed if kind == "I6c" else address.exploded)
        )
    if kind == "M":
        return data[:6].hex(":")
    raise FormatError(f"a print format has the conversion %p{kind}")
