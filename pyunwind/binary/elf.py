"""An ELF file's headers, over its mapped bytes. https://refspecs.linuxfoundation.org/elf/gabi4+

pyelftools takes 35 ms to import and 4-10 ms to list a file's headers, which is more than the rest
of the work on a small recording. The three header tables are therefore unpacked here.
"""

from __future__ import annotations

import struct
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.arch import for_elf
from pyunwind.arrays import STRUCT_ORDER
from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from pyunwind.arrays import Buffer, ByteOrder

PT_LOAD = 1
PF_X = 1
SHT_NOBITS = 8


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    size: int
    """In the file."""


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int


class Elf:
    """An address here is the file's own, as its symbols and tables have it; an offset is into its bytes."""

    def __init__(self, data: Buffer) -> None:
        self.data = memoryview(data)
        if len(data) < 64 or self.data[:4] != b"\x7fELF":
            raise FormatError("not an ELF file")
        self.word_size = 4 if self.data[4] == 1 else 8
        self.byte_order: ByteOrder = "little" if self.data[5] == 1 else "big"
        header = self._layout("HHIWWWIHHHHHH").unpack_from(self.data, 16)
        self.type, machine, _, self.entry, segments_at, self._sections_at, self.flags = header[:7]
        segment_count, _, self._section_count, self._names_index = header[9:]
        self.arch = for_elf(machine, self.word_size, self.byte_order)
        if self.word_size == 8:
            rows = self._table("IIQQQQQQ", segments_at, segment_count)
            self.segments = [Segment(row[0], row[1], row[2], row[3], row[5]) for row in rows]
        else:
            rows = self._table("8I", segments_at, segment_count)
            self.segments = [Segment(row[0], row[6], row[1], row[2], row[4]) for row in rows]
        self.loads = [segment for segment in self.segments if segment.type == PT_LOAD]
        self.code_segments = [segment for segment in self.loads if segment.flags & PF_X]

    def _layout(self, fields: str) -> struct.Struct:
        word = "I" if self.word_size == 4 else "Q"
        return struct.Struct(STRUCT_ORDER[self.byte_order] + fields.replace("W", word))

    def _table(self, fields: str, offset: int, count: int) -> list[tuple[int, ...]]:
        """Unpack the rows that the file has whole."""
        layout = self._layout(fields)
        data = self.data[offset : offset + count * layout.size]
        return list(layout.iter_unpack(data[: len(data) - len(data) % layout.size]))

    @cached_property
    def sections(self) -> list[Section]:
        rows = self._table("IIWWWWIIWW", self._sections_at, self._section_count)
        if self._names_index >= len(rows):
            return []
        offset, size = rows[self._names_index][4:6]
        names = bytes(self.data[offset : offset + size])
        return [Section(names[row[0] : names.find(0, row[0])].decode("latin-1"), *row[1:8]) for row in rows]

    def section(self, name: str) -> Section | None:
        """Find a section that has contents in this file."""
        return next((s for s in self.sections if s.name == name and s.type != SHT_NOBITS), None)

    def segment(self, segment_type: int) -> Segment | None:
        return next((s for s in self.segments if s.type == segment_type), None)

    def contents(self, part: Section | Segment) -> memoryview:
        """Return what the file has of a section, decompressed, or of a segment."""
        return self.data[part.offset : part.offset + part.size]

    def code_address(self, offset: int) -> int | None:
        """Return the address of the executable byte at `offset`.

        Going by offset needs no load bias, which start - pgoff is not when segments share a page.
        """
        for segment in self.code_segments:
            if 0 <= offset - segment.offset < segment.size:
                return offset - segment.offset + segment.address
        return None

    def read(self, address: int, size: int) -> memoryview:
        """Return the bytes at `address`: fewer than `size` where their segment ends, none outside any."""
        for segment in self.loads:
            if 0 <= (start := address - segment.address) < segment.size:
                return self.data[segment.offset + start : segment.offset + min(start + size, segment.size)]
        return self.data[:0]
