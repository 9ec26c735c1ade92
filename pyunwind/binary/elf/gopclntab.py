"""Go's table of functions, which stripping leaves in place. Go 1.18 and later: https://go.dev/s/go12symtab

The structures are `pcHeader`, `moduledata` and `_func` of Go's runtime (symtab.go, runtime2.go).
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.binary.elf.relocations import pointer_at, slots_pointing_at
from pyunwind.columnar.byte_order import STRUCT_ORDER
from pyunwind.columnar.strings import c_string
from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from pyunwind.binary.elf.file import Elf

GO_118, GO_120 = 0xFFFFFFF0, 0xFFFFFFF1
FUNCTION_FIELDS = {GO_118: "4xI8x5IxBxB", GO_120: "4xI8x5I4xxBxB"}
"""By the table's magic number: the fields of `GoFunction` in a `_func`."""
# Which word of `moduledata` each field is: a pointer and six slices come first.
MODULE_NAMES, MODULE_TEXT = 1, 22
MODULE_FUNCTION_DATA = {GO_118: 38, GO_120: 40}
TOP_FRAME, WRITES_SP = 1, 2
LONGEST_NAME = 4096
MAX_VALUE_TABLE_BYTES = 1 << 20
MAX_CANDIDATES = 64
"""Of places that look like the table's header, or that point at it."""


class GoFunction(NamedTuple):
    """`name` is a position among the names; the three that follow are positions among the value tables."""

    name: int
    frame_sizes: int
    files: int
    lines: int
    table_count: int
    unit: int
    flags: int
    data_count: int


def is_go(elf: Elf) -> bool:
    return any(
        map(elf.section, (".gopclntab", ".data.rel.ro.gopclntab", ".go.buildinfo", ".note.go.buildid"))
    )


class GoFunctions:
    """Function i covers the file's addresses from `starts[i]` up to `ends[i]`, padding included."""

    def __init__(self, elf: Elf, address: int) -> None:
        self.elf, self._address = elf, address
        data = elf.read(address, len(elf.data))
        order, header = STRUCT_ORDER[elf.byte_order], elf.layout("I2xBx8W")
        if len(data) < header.size:
            raise FormatError("a Go function table is cut short")
        self.magic, self._quantum, count, _, _, *parts = header.unpack_from(data)
        if self.magic not in FUNCTION_FIELDS or parts[-1] + 8 * count + 4 > len(data):
            raise FormatError("a Go function table is damaged, or older than Go 1.18")
        self._names_at = address + parts[0]
        self._names, self._units, self._files, self._values, self._functions = (data[at:] for at in parts)
        # With cgo, C code comes first in .text. From Go 1.26 on, only the module says where Go's begins.
        text = pointer_at(elf, address + 8 + 2 * elf.word_size) or self._module_field(MODULE_TEXT)
        if not text:
            raise FormatError("a Go function table does not say where its code is")
        self._fields = struct.Struct(order + FUNCTION_FIELDS[self.magic])
        self._number = struct.Struct(order + "i")
        index = np.frombuffer(self._functions, order + "u4", 2 * count + 1)
        bounds = index[::2].astype(np.int64) + text % (1 << 62)
        self.starts, self.ends, self._positions = bounds[:-1], bounds[1:], index[1::2]

    @classmethod
    def of(cls, elf: Elf) -> GoFunctions | None:
        """Return the file's table, if it has one. Raises FormatError if that cannot be read."""
        if section := elf.section(".gopclntab") or elf.section(".data.rel.ro.gopclntab"):
            return cls(elf, section.address)
        # For a position-independent file, an external linker merges it into other data.
        if not is_go(elf) or not (section := elf.section(".data.rel.ro")):
            return None
        magics = b"|".join(re.escape(magic.to_bytes(4, elf.byte_order)) for magic in FUNCTION_FIELDS)
        headers = re.finditer(b"(?:%b)\0\0[\1\2\4]%c" % (magics, elf.word_size), elf.contents(section))
        for _, found in zip(range(MAX_CANDIDATES), headers, strict=False):
            try:
                if (table := cls(elf, section.address + found.start()))._module:
                    return table
            except FormatError:
                continue
        return None

    @cached_property
    def _module(self) -> int | None:
        """The address of the `moduledata`, which starts with pointers to the header and to the names."""
        section, word = self.elf.section(".go.module"), self.elf.word_size
        slots = [section.address] if section else slots_pointing_at(self.elf, self._address)
        for _, slot in zip(range(MAX_CANDIDATES), slots, strict=False):
            if pointer_at(self.elf, slot + MODULE_NAMES * word) == self._names_at:
                return slot
        return None

    def _module_field(self, field: int) -> int:
        return pointer_at(self.elf, self._module + field * self.elf.word_size) if self._module else 0

    @cached_property
    def _function_data(self) -> int:
        return self._module_field(MODULE_FUNCTION_DATA[self.magic])

    def find(self, address: int) -> int | None:
        index = int(self.starts.searchsorted(address, "right")) - 1
        return index if index >= 0 and address < self.ends[index] else None

    def function(self, index: int) -> GoFunction:
        position = self._positions.item(index)
        if position + self._fields.size > len(self._functions):
            return GoFunction(len(self._names), 0, 0, 0, 0, 0, 0, 0)
        return GoFunction(*self._fields.unpack_from(self._functions, position))

    def name(self, index: int) -> str:
        return self.name_at(self.function(index).name)

    def name_at(self, position: int) -> str:
        return c_string(self._names[position : position + LONGEST_NAME]) if position >= 0 else ""

    def file(self, function: GoFunction, number: int) -> str | None:
        position = self._number_at(self._units, function.unit + number) if number >= 0 else -1
        return c_string(self._files[position : position + LONGEST_NAME]) or None if position >= 0 else None

    def table(self, index: int, number: int) -> int:
        """Return where one of a function's further value tables is, or 0."""
        present = number < self.function(index).table_count
        return max(self._trailing(index, number), 0) if present else 0

    def data(self, index: int, number: int) -> int | None:
        """Return the address of one of a function's data objects."""
        function = self.function(index)
        offset = self._trailing(index, function.table_count + number) if number < function.data_count else -1
        return self._function_data + offset if offset >= 0 and self._function_data else None

    def _trailing(self, index: int, number: int) -> int:
        return self._number_at(self._functions[self._positions.item(index) + self._fields.size :], number)

    def _number_at(self, array: memoryview, index: int) -> int:
        return int(self._number.unpack_from(array, 4 * index)[0]) if 4 * index + 4 <= len(array) else -1

    def values(self, index: int, position: int) -> tuple[list[int], list[int]]:
        """Decode a function's value table: the address up to which each value holds, and the values."""
        stream = iter(self._values[position : position + MAX_VALUE_TABLE_BYTES * bool(position)])
        value, address, last = -1, self.starts.item(index), self.ends.item(index)
        ends: list[int] = []
        values: list[int] = []
        with suppress(StopIteration):
            while address < last:
                if (change := next(stream)) > 127:
                    change = _varint(change, stream)
                if change == 0 and ends:
                    break
                length = next(stream)
                value += ~(change >> 1) if change & 1 else change >> 1
                address += (length if length < 128 else _varint(length, stream)) * self._quantum
                ends.append(address)
                values.append(value)
        return ends, values


def _varint(byte: int, rest: Iterator[int]) -> int:
    """Read on from the first byte of a number of 32 bits."""
    value, shift = byte & 127, 0
    while byte > 127:
        byte, shift = next(rest), min(shift + 7, 32)
        value |= (byte & 127) << shift
    return value & 0xFFFFFFFF
