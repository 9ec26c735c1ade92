"""Go's table of functions, which stripping leaves in place. Go 1.18 and later: https://go.dev/s/go12symtab"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.columnar.arrays import STRUCT_ORDER
from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from pyunwind.binary.elf.file import Elf

SECTIONS = (".gopclntab", ".data.rel.ro.gopclntab")
FUNCTION_FIELDS = {0xFFFFFFF0: "4xI8xI17xB", 0xFFFFFFF1: "4xI8xI21xB"}
"""By the table's magic number: where a function has its name, its table of sp, and its flags."""
TOP_FRAME, WRITES_SP = 1, 2
LONGEST_NAME = 4096
MAX_SP_TABLE_BYTES = 1 << 16


class GoFunctions:
    """Function i covers the file's addresses from `starts[i]` up to `ends[i]`, padding included."""

    def __init__(self, elf: Elf, data: memoryview) -> None:
        order, header = STRUCT_ORDER[elf.byte_order], elf.layout("I2xBx8W")
        if len(data) < header.size:
            raise FormatError("a Go function table is cut short")
        magic, self._quantum, count, _, text, names, _, _, values, functions = header.unpack_from(data)
        if magic not in FUNCTION_FIELDS or functions + 8 * count + 4 > len(data):
            raise FormatError("a Go function table is damaged, or older than Go 1.18")
        if text == 0 and (section := elf.section(".text")):  # It is left to the loader.
            text = section.address
        self._fields = struct.Struct(order + FUNCTION_FIELDS[magic])
        self._names, self._values, self._functions = data[names:], data[values:], data[functions:]
        index = np.frombuffer(self._functions, order + "u4", 2 * count + 1)
        bounds = index[::2].astype(np.int64) + (text & (1 << 62) - 1)
        self.starts, self.ends, self._positions = bounds[:-1], bounds[1:], index[1::2]

    @classmethod
    def of(cls, elf: Elf) -> GoFunctions | None:
        """Return the file's table, if it has one. Raises FormatError if that cannot be read."""
        section = next(filter(None, map(elf.section, SECTIONS)), None)
        return cls(elf, elf.contents(section)) if section else None

    def _function(self, index: int) -> tuple[int, ...]:
        position = int(self._positions[index])
        if position + self._fields.size > len(self._functions):
            return len(self._names), 0, 0
        return self._fields.unpack_from(self._functions, position)

    def name(self, index: int) -> str:
        start = self._function(index)[0]
        name = bytes(self._names[start : start + LONGEST_NAME]).partition(b"\0")[0]
        return name.decode(errors="backslashreplace")

    def flags(self, index: int) -> int:
        return self._function(index)[2]

    def frame_sizes(self, index: int) -> Iterator[tuple[int, int]]:
        """Yield how far sp is below its value at entry, with the address up to which that holds."""
        start = self._function(index)[1]
        numbers = _varints(self._values[start : start + MAX_SP_TABLE_BYTES] if start else self._values[:0])
        size, address = -1, int(self.starts[index])
        for change, length in zip(numbers, numbers, strict=False):
            if change == 0:
                return
            size += ~(change >> 1) if change & 1 else change >> 1
            address += length * self._quantum
            yield size, address


def _varints(data: memoryview) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value |= (byte & 127) << shift & 0xFFFFFFFF
        shift += 7
        if byte < 128:
            yield value
            value = shift = 0
