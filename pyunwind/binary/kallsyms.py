"""The text of /proc/kallsyms or System.map: lines of "ADDRESS TYPE name", then "[module]" if in one.

There are some 200,000 lines and nearly every recording needs a few, so no Python runs per line.
"""

from __future__ import annotations

import binascii
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.arrays import word_view
from pyunwind.binary.demangle import demangle
from pyunwind.binary.module import Symbol
from pyunwind.binary.symbols import ADDRESS_MASK, GLOBAL, LOCAL, MAX_ALIASES, WEAK, unsigned

if TYPE_CHECKING:
    from mmap import mmap

    from pyunwind.arrays import Ints

PAGE = 4096
MAX_LINE_BYTES = 1024
NEWLINE, SPACE = b"\n "
BINDINGS = {b"t": LOCAL, b"T": GLOBAL, b"w": LOCAL, b"W": WEAK}
"""By the types that code has."""


def _among(characters: bytes) -> Ints:
    table = np.zeros(256, bool)
    table[list(characters)] = True
    return table


class Kallsyms:
    """Lines of any other form are ignored."""

    def __init__(self, text: bytes | mmap) -> None:
        self._text = text
        data = np.frombuffer(text, np.uint8)
        head = text[: 4 * MAX_LINE_BYTES].split()
        self._width = width = next((len(word) for word in head if len(word) in (8, 16)), 16)
        # In pieces, since fresh memory for a mask of the whole text costs more than the comparison.
        step = 1 << 18
        breaks = [
            np.flatnonzero(data[at : at + step] == NEWLINE) + (at + 1) for at in range(0, len(data), step)
        ]
        lines = np.concatenate([np.zeros(1, np.intp), *breaks])
        lines = lines[: lines.searchsorted(len(data) - width - 3)]
        lines = lines[data[lines + width] == SPACE]
        digits = word_view(text, f"V{width}", "little")[lines]
        try:
            packed = binascii.unhexlify(digits.data)
        except binascii.Error:
            valid = _among(b"0123456789abcdefABCDEF")[digits.view(np.uint8).reshape(-1, width)].all(axis=1)
            lines, packed = lines[valid], binascii.unhexlify(digits[valid].data)
        addresses = np.frombuffer(packed, f">u{width // 2}").astype(np.uint64)
        if (addresses[1:] < addresses[:-1]).any():
            order = np.argsort(addresses, kind="stable")
            addresses, lines = addresses[order], lines[order]
        self._addresses, self._lines = addresses, lines
        self._symbols: dict[tuple[int, str | None], dict[int, Symbol | None]] = {}

    @property
    def is_hidden(self) -> bool:
        """Whether it has no addresses: the kernel shows zeros to those who may not know them."""
        return not self._addresses[-1:].any()

    def _fields(self, line: int) -> list[bytes]:
        """Return a line's type, its name and its module, if any."""
        return self._text[line + self._width : line + MAX_LINE_BYTES].partition(b"\n")[0].split()

    def address_of(self, name: str) -> int | None:
        """Return the address of a symbol of the kernel itself."""
        position, needle = -1, f" {name}".encode()
        while (position := self._text.find(needle, position + 1)) >= 0:
            line = position - self._width - 2
            if self._fields(line)[1:] == [needle[1:]]:
                return next(iter(self._addresses[self._lines == line].tolist()), None)
        return None

    def start_of(self, module: str) -> int | None:
        """Return the lowest address of a module's code."""
        tag = f"\t[{module}]".encode()
        first, last = self._text.find(tag, self._modules_at), self._text.rfind(tag, self._modules_at)
        rows = np.flatnonzero(
            (self._lines > self._text.rfind(b"\n", 0, max(first, 0))) & (self._lines < last)
        )
        for row in rows.tolist():
            fields = self._fields(self._lines.item(row))
            if fields[2:] == [tag[1:]] and fields[0] in BINDINGS:
                return int(self._addresses[row])
        return None

    @cached_property
    def _modules_at(self) -> int:
        return max(self._text.find(b"\t"), 0)

    def symbols(self, addresses: Sequence[int], shift: int, owner: str | None) -> list[Symbol | None]:
        """Name addresses that were `shift` higher when recorded than they are in the text.

        With an `owner`, only that module's symbols count; "" is the kernel itself.
        """
        wanted = unsigned(addresses) - np.uint64(shift & ADDRESS_MASK)
        # Of several names for one address perf prints the last.
        rows = (self._addresses.searchsorted(wanted, "right") - 1).tolist()
        known = self._symbols.setdefault((shift, owner), {-1: None})
        for row in set(rows).difference(known):
            known[row] = self._symbol(row, shift, owner)
        found = map(known.__getitem__, rows)
        return [
            s if s and s.start <= at & ADDRESS_MASK < s.end else None
            for s, at in zip(found, addresses, strict=True)
        ]

    def _symbol(self, row: int, shift: int, owner: str | None) -> Symbol | None:
        start = self._addresses.item(row)
        following = row + 1
        fields = self._fields(self._lines.item(row))
        # ARM's mapping symbols, such as $x, are no functions; nor is data that shares an address with one.
        while len(fields) < 2 or fields[0] not in BINDINGS or fields[1].startswith(b"$"):
            row -= 1
            if row < 0 or following - row > MAX_ALIASES:
                return None
            if self._addresses.item(row) != start and not b"".join(fields[1:]).startswith(b"$"):
                return None
            start, fields = self._addresses.item(row), self._fields(self._lines.item(row))
        if owner is not None and b"".join(fields[2:]).strip(b"[]") != owner.encode():
            return None
        # The last function of the kernel or of a module has no successor to end it.
        end = (start + 2 * PAGE - 1) & -PAGE
        if following < len(self._lines):
            is_last = self._fields(self._lines.item(following))[2:] != fields[2:]
            end = min(end, self._addresses.item(following)) if is_last else self._addresses.item(following)
        name = demangle(fields[1].decode(errors="backslashreplace"))
        moved = (start + shift) & ADDRESS_MASK
        return Symbol(name, moved, moved + end - start, BINDINGS[fields[0]])
