"""The text of /proc/kallsyms or System.map: lines of "ADDRESS TYPE name", then "[module]" if in one.

There are some 200,000 lines and nearly every recording needs a few, so no Python runs per line.
"""

from __future__ import annotations

import binascii
from codecs import BOM_UTF8
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.elf.demangle import demangle
from pyunwind.binary.module import Functions, Symbol
from pyunwind.binary.symbol_table import GLOBAL, LOCAL, MAX_ALIASES, WEAK
from pyunwind.columnar.arrays import ADDRESS_MASK, SparseZeros, groups, word_view

if TYPE_CHECKING:
    from mmap import mmap

    from pyunwind.columnar.arrays import Flags, Ints, Unsigned

PAGE = 4096
MAX_LINE_BYTES = 1024
NEWLINE, SPACE = b"\n "
BINDINGS = {b"t": LOCAL, b"T": GLOBAL, b"w": LOCAL, b"W": WEAK}
"""By the types that code has."""


def _among(characters: bytes) -> Flags:
    table = np.zeros(256, bool)
    table[list(characters)] = True
    return table


class Kallsyms:
    """Lines of any other form are ignored."""

    def __init__(self, text: bytes | mmap) -> None:
        if text.find(b"\r") >= 0 or text[:3] == BOM_UTF8:  # It went through a terminal or an editor.
            text = text[:].removeprefix(BOM_UTF8).replace(b"\r", b"\n")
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
        self.addresses, self.lines = addresses, lines
        """The addresses in order, and where each one's line is in the text."""

    @property
    def is_hidden(self) -> bool:
        """Whether it has no addresses: the kernel shows zeros to those who may not know them."""
        return not self.addresses[-1:].any()

    def fields(self, line: int) -> list[bytes]:
        """Return a line's type, its name and its module, if any."""
        return self._text[line + self._width : line + MAX_LINE_BYTES].partition(b"\n")[0].split()

    def address_of(self, name: str) -> int | None:
        """Return the address of a symbol of the kernel itself."""
        position, needle = -1, f" {name}".encode()
        while (position := self._text.find(needle, position + 1)) >= 0:
            line = position - self._width - 2
            if self.fields(line)[1:] == [needle[1:]]:
                return next(iter(self.addresses[self.lines == line].tolist()), None)
        return None

    def start_of(self, module: str) -> int | None:
        """Return the lowest address of a module's code."""
        tag = f"[{module}]".encode()
        first, last = self._text.find(tag, self._modules_at), self._text.rfind(tag, self._modules_at)
        rows = np.flatnonzero((self.lines > self._text.rfind(b"\n", 0, max(first, 0))) & (self.lines < last))
        for row in rows.tolist():
            fields = self.fields(self.lines.item(row))
            if fields[2:] == [tag] and fields[0] in BINDINGS:
                return int(self.addresses[row])
        return None

    @cached_property
    def _modules_at(self) -> int:
        return max(self._text.find(b"["), 0)


class Listed(Functions):
    """A text's functions, at addresses that were `shift` higher when recorded.

    With an `owner`, only that module's symbols count; "" is the kernel itself.
    """

    def __init__(self, kallsyms: Kallsyms, shift: int, owner: str | None) -> None:
        self._addresses, self._lines, self._fields = kallsyms.addresses, kallsyms.lines, kallsyms.fields
        self._address_of, self._shift = kallsyms.address_of, shift
        self._owner = None if owner is None else owner.encode()

    def __len__(self) -> int:
        return len(self._lines)

    def between(self, first: str, last: str) -> range:
        """Return the recorded addresses from one of the kernel's symbols to another, if it has both."""
        start, end = self._address_of(first), self._address_of(last)
        return (
            range(*((each + self._shift) & ADDRESS_MASK for each in (start, end)))
            if start and end
            else range(0)
        )

    def zeros(self) -> Ints | SparseZeros:
        return SparseZeros() if self._owner else super().zeros()  # A module has few of the lines.

    def find(self, offsets: Unsigned) -> Ints:
        wanted = offsets - np.uint64(self._shift & ADDRESS_MASK)
        # Of several names for one address perf prints the last.
        rows = self._addresses.searchsorted(wanted, "right") - 1
        distances = wanted - self._addresses.take(rows)
        rows[distances > offsets] = -1  # The function would wrap around the end of memory.
        far = ((rows >= 0) & (distances >= PAGE)).nonzero()[0]
        for row, indices in groups(rows.take(far)):
            own = far.take(indices)
            rows[own[wanted.take(own) > np.uint64(min(self._end(row) - 1, ADDRESS_MASK))]] = -1
        return rows

    def _end(self, row: int) -> int:
        """The last function of the kernel or of a module has no successor to end it."""
        limit: int = (self._addresses.item(row) + 2 * PAGE - 1) & -PAGE
        if row + 1 == len(self._lines):
            return limit
        following: int = self._addresses.item(row + 1)
        if following > limit:
            own, other = (self._fields(line)[2:] for line in self._lines[row : row + 2].tolist())
            return following if own == other else limit
        return following

    def describe(self, rows: Ints) -> list[Symbol | None]:
        return list(map(self._symbol, rows.tolist()))

    def _symbol(self, last: int) -> Symbol | None:
        row, start, fields = last, self._addresses.item(last), self._fields(self._lines.item(last))
        # ARM's mapping symbols, such as $x, are no functions; nor is data that shares an address with one.
        while len(fields) < 2 or fields[0] not in BINDINGS or fields[1].startswith(b"$"):
            row -= 1
            if row < 0 or last - row >= MAX_ALIASES:
                return None
            if self._addresses.item(row) != start and not b"".join(fields[1:]).startswith(b"$"):
                return None
            start, fields = self._addresses.item(row), self._fields(self._lines.item(row))
        if self._owner is not None and b"".join(fields[2:]).strip(b"[]") != self._owner:
            return None
        name = demangle(fields[1].decode(errors="backslashreplace"))
        moved, size = (start + self._shift) & ADDRESS_MASK, self._end(last) - start
        if moved + self._addresses.item(last) - start > ADDRESS_MASK:
            return None  # Its mapping symbol lies past the end of memory.
        return Symbol(name, moved, moved + size, BINDINGS[fields[0]])
