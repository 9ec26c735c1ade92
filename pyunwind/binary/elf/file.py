"""An ELF file's headers, over its mapped bytes. https://refspecs.linuxfoundation.org/elf/gabi4+

pyelftools takes 35 ms to import and 4-10 ms to list a file's headers, which is more than the rest
of the work on a small recording. The three header tables are therefore unpacked here.
"""

from __future__ import annotations

import mmap
import struct
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.arch import for_elf
from pyunwind.binary.elf.compression import Codec, decompress
from pyunwind.columnar.byte_order import STRUCT_ORDER
from pyunwind.columnar.strings import c_string
from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from pyunwind.columnar.arrays import Buffer, Ints, Structs, Unsigned
    from pyunwind.columnar.byte_order import ByteOrder

PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE = 1, 2, 3, 4
PT_GNU_EH_FRAME = 0x6474E550
PF_X, PF_W = 1, 2
SHT_NOTE, SHT_NOBITS = 7, 8
SHF_EXECINSTR, SHF_COMPRESSED = 0x4, 0x800
NT_GNU_BUILD_ID = 3
ESCAPE = 0xFFFF
"""PN_XNUM and SHN_XINDEX: the real number is in the first section header."""
CODECS: dict[int, Codec] = {1: "zlib", 2: "zstd"}
SECTION_HEADER = "IIWWWWIIWW"
MAX_SECTIONS = 1 << 18
MAX_SEGMENTS = 1 << 16
MAX_LOADS = 256
MAX_SECTION_NAME = 256
MAX_NOTES_BYTES = 1 << 16


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    size: int
    """In the file."""
    memory_size: int = 0


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int


def noted_build_id(notes: bytes | memoryview, byte_order: ByteOrder) -> str:
    """Return the build id in a run of ELF notes, or ""."""
    header = struct.Struct(STRUCT_ORDER[byte_order] + "III")
    position = 0
    while position + header.size <= min(len(notes), MAX_NOTES_BYTES):
        name_size, size, kind = header.unpack_from(notes, position)
        name_at = position + header.size
        value_at = name_at + ((name_size + 3) & -4)
        if kind == NT_GNU_BUILD_ID and notes[name_at:value_at] == b"GNU\0":
            return notes[value_at : value_at + min(size, 64)].hex()
        position = value_at + ((size + 3) & -4)
    return ""


class Elf:
    """An address here is the file's own, as its symbols and tables have it; an offset is into its bytes."""

    def __init__(self, data: Buffer, path: str = "") -> None:
        self.path = path
        """Where it was found; empty if it came from memory."""
        self.data = memoryview(data)
        if len(data) < 64 or bytes(self.data[:4]) != b"\x7fELF":
            raise FormatError("not an ELF file")
        self.word_size = 4 if self.data[4] == 1 else 8
        self.byte_order: ByteOrder = "little" if self.data[5] == 1 else "big"
        header = self.layout("HHIWWWIHHHHHH").unpack_from(self.data, 16)
        self.type, self.machine, _, self.entry, segments_at, self._sections_at, self.flags = header[:7]
        segment_count, _, self._section_count, self._names_index = header[9:]
        if self._sections_at:
            for first in self._table(SECTION_HEADER, self._sections_at, 1):
                self._section_count = self._section_count or first[5]
                self._names_index = first[6] if self._names_index == ESCAPE else self._names_index
                segment_count = first[7] if segment_count == ESCAPE else segment_count
        if segment_count > MAX_SEGMENTS:
            raise FormatError(f"more than {MAX_SEGMENTS} segments")
        self.arch = for_elf(self.machine, self.word_size, self.byte_order, self.flags)
        if self.word_size == 8:
            rows = self._table("IIQQQQQQ", segments_at, segment_count)
            self.segments = [Segment(row[0], row[1], row[2], row[3], row[5], row[6]) for row in rows]
        else:
            rows = self._table("8I", segments_at, segment_count)
            self.segments = [Segment(row[0], row[6], row[1], row[2], row[4], row[5]) for row in rows]
        self.loads = [segment for segment in self.segments if segment.type == PT_LOAD]
        if len(self.loads) > MAX_LOADS:
            raise FormatError(f"more than {MAX_LOADS} loadable segments")
        self.code_segments = [segment for segment in self.loads if segment.flags & PF_X]

    def layout(self, fields: str) -> struct.Struct:
        """Compile a struct format in the file's byte order, in which W is a word."""
        word = "I" if self.word_size == 4 else "Q"
        return struct.Struct(STRUCT_ORDER[self.byte_order] + fields.replace("W", word))

    def _table(self, fields: str, offset: int, count: int) -> list[tuple[int, ...]]:
        """Unpack the rows that the file has whole."""
        layout = self.layout(fields)
        data = self.data[offset : offset + count * layout.size]
        return list(layout.iter_unpack(data[: len(data) - len(data) % layout.size]))

    @cached_property
    def sections(self) -> list[Section]:
        rows = self._table(SECTION_HEADER, self._sections_at, min(self._section_count, MAX_SECTIONS))
        if self._names_index >= len(rows):
            return []
        offset, size = rows[self._names_index][4:6]
        names = self.data[offset : offset + size]
        return [Section(c_string(names[row[0] : row[0] + MAX_SECTION_NAME]), *row[1:8]) for row in rows]

    @cached_property
    def _by_name(self) -> dict[str, Section]:
        present = (s for s in reversed(self.sections) if s.type != SHT_NOBITS)
        return {s.name.replace(".zdebug_", ".debug_"): s for s in present}

    def section(self, name: str) -> Section | None:
        """Find a section that has contents in this file. A .zdebug_X answers to .debug_X."""
        return self._by_name.get(name)

    @cached_property
    def build_id(self) -> str:
        """In hexadecimal; empty if the file has none."""
        parts: list[Section | Segment] = [s for s in self.segments if s.type == PT_NOTE]
        # A debug file's segments can be stale, and a kernel module has none.
        return self._noted_id(parts) or self._noted_id([s for s in self.sections if s.type == SHT_NOTE])

    def _noted_id(self, parts: Sequence[Section | Segment]) -> str:
        notes = (self.data[part.offset : part.offset + part.size] for part in parts[:16])
        return next(filter(None, (noted_build_id(data, self.byte_order) for data in notes)), "")

    @property
    def _sections_end(self) -> int:
        end: int = self._sections_at + self._section_count * self.layout(SECTION_HEADER).size
        return end

    @property
    def is_cut_short(self) -> bool:
        """Whether the section headers, which come last, lie past the end."""
        return self._sections_end > len(self.data)

    def is_appended(self, offset: int) -> bool:
        """Whether an offset is past the headers and segments, where `dart compile exe` puts its code."""
        end = max(self._sections_end, *(one.offset + one.size for one in self.loads), 0)
        return end <= offset < len(self.data)

    @property
    def interpreter(self) -> str | None:
        """The path of the loader that a dynamically linked program asks for."""
        segment = self.segment(PT_INTERP)
        return c_string(self.contents(segment)[:4096]) if segment else None

    def segment(self, segment_type: int) -> Segment | None:
        return next((s for s in self.segments if s.type == segment_type), None)

    def contents(self, part: Section | Segment) -> memoryview:
        """Return what the file has of a section, decompressed, or of a segment.

        A section that cannot be decompressed raises FormatError. The result is not kept.
        """
        data = self.data[part.offset : part.offset + part.size]
        if isinstance(part, Segment):
            return data
        if part.flags & SHF_COMPRESSED:
            header = self.layout("III" if self.word_size == 4 else "I4xQQ")
            kind, size, _ = header.unpack_from(data) if len(data) >= header.size else (0, 0, 0)
            if kind not in CODECS:
                raise FormatError(f"{part.name} is compressed in an unknown way")
            return memoryview(decompress(CODECS[kind], data[header.size :], size))
        if part.name.startswith(".zdebug_") and bytes(data[:4]) == b"ZLIB":
            return memoryview(decompress("zlib", data[12:], int.from_bytes(data[4:12], "big")))
        return data

    def records(self, section: Section, fields: Sequence[tuple[str, str]]) -> Structs:
        """View a section as an array of records."""
        dtype = np.dtype([(name, STRUCT_ORDER[self.byte_order] + kind) for name, kind in fields])
        data = self.contents(section)
        return np.frombuffer(data, dtype, len(data) // dtype.itemsize)

    def release(self) -> None:
        """Take the pages that were read out of the process's memory. They come back from the page cache."""
        if self.path and isinstance(mapped := self.data.obj, mmap.mmap):  # Only a file's may be dropped.
            mapped.madvise(mmap.MADV_DONTNEED)

    def code_address(self, offset: int) -> int | None:
        """Return the address of the executable byte at `offset`.

        Going by offset needs no load bias, which start - pgoff is not when segments share a page.
        """
        for segment in self.code_segments:
            if 0 <= offset - segment.offset < segment.size:
                return offset - segment.offset + segment.address
        return None

    def code_addresses(self, offsets: Unsigned) -> tuple[Ints, Unsigned]:
        """Return the indices of the unsigned `offsets` that have a `code_address`, and those addresses."""
        addresses, is_code = np.zeros_like(offsets), np.zeros(len(offsets), np.bool_)
        for segment in reversed(self.code_segments):
            into = offsets - np.uint64(segment.offset)
            is_code |= (within := into < np.uint64(segment.size))
            np.add(into, np.uint64(segment.address), out=addresses, where=within)
        return is_code.nonzero()[0], addresses[is_code]

    @cached_property
    def _loaded(self) -> list[tuple[int, int, memoryview]]:
        return [(one.address, one.address + one.size, self.contents(one)) for one in self.loads]

    def read(self, address: int, size: int) -> memoryview:
        """Return the bytes at `address`: fewer than `size` where their segment ends, none outside any."""
        for start, end, contents in self._loaded:
            if start <= address < end:
                return contents[address - start : address - start + size]
        return self.data[:0]
