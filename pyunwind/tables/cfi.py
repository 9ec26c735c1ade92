"""Finding a function's entry in .eh_frame or .debug_frame.

https://refspecs.linuxfoundation.org/LSB_5.0.0/LSB-Core-generic/LSB-Core-generic/ehframechpt.html
"""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.binary.elf.frame_index import ABSOLUTE, PC_RELATIVE, frame_index, pointer_format
from pyunwind.columnar.byte_order import STRUCT_ORDER
from pyunwind.errors import FormatError
from pyunwind.rule import Method, Rule
from pyunwind.tables.cfi_program import Conventions, Interpreter, Row, Rows
from pyunwind.tables.encodings import Reader
from pyunwind.tables.entry import Entry

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.elf.file import Elf

_LONG_FORMAT = 0xFFFFFFFF

Interpreters = dict[Conventions, Interpreter]


class Cie(NamedTuple):
    interpreter: Interpreter
    pointer_encoding: int
    range_layout: struct.Struct
    augmented: bool


class CfiEntry(Entry):
    """An FDE. Its instructions are decoded on first use."""

    __slots__ = ("_program_address", "_rows", "cie", "program")
    method = Method.CFI

    def __init__(self, start: int, end: int, cie: Cie, program: bytes, program_address: int) -> None:
        self.start = start
        self.end = end
        self.cie = cie
        self.program = program
        self._program_address = program_address
        self._rows: Rows | None = None

    def rows(self) -> Rows:
        if self._rows is None:
            self._rows = self.cie.interpreter.rows(self.program, self._read_location)
        return self._rows

    def row(self, address: int) -> Row:
        ends, rows, _ = self._rows or self.rows()
        return rows[bisect_right(ends, address - self.start)]

    def rule(self, address: int) -> Rule:
        return self.row(address).rule

    def _read_location(self, reader: Reader) -> int:
        arch = self.cie.interpreter.arch
        return _read_pointer(reader, self.cie.pointer_encoding, self._program_address, arch) - self.start


class CfiTable:
    """One .eh_frame or .debug_frame section."""

    def __init__(
        self, arch: Arch, data: memoryview, address: int, interpreters: Interpreters, *, debug: bool = False
    ) -> None:
        self.arch = arch
        self.data = data
        self.address = address
        self._interpreters = interpreters
        self.is_debug = debug
        self._word_mask = arch.word_mask
        self._short_head = struct.Struct(STRUCT_ORDER[arch.byte_order] + "II")
        self._long_head = struct.Struct(STRUCT_ORDER[arch.byte_order] + "4xQQ")
        self._cies: dict[int, Cie] = {}
        self._entries: dict[int, CfiEntry] = {}
        self.starts: Sequence[int] = ()
        self.positions: Sequence[int] = ()

    @classmethod
    def eh_frame(cls, elf: Elf, arch: Arch, interpreters: Interpreters) -> CfiTable | None:
        """Open a file's .eh_frame: by its header's search table if it has one, else by a scan."""
        section = elf.section(".eh_frame")
        index = frame_index(elf)
        address = index.address if index else section.address if section else None
        if address is None:
            return None
        size = section.size if section and section.address == address else len(elf.data)
        table = cls(arch, elf.read(address, size), address, interpreters)
        if index is None or not len(index.starts):
            return table.scanned()
        table.starts, table.positions = index.starts.data, index.positions.data
        return table

    def scanned(self) -> CfiTable:
        """Index the table by reading every entry's range."""
        found = sorted(self._scan())
        self.starts = [start for start, _ in found]
        self.positions = [position for _, position in found]
        return self

    def find(self, address: int) -> CfiEntry | None:
        index = bisect_right(self.starts, address) - 1
        entry = self.entry(index) if index >= 0 else None
        return entry if entry and address < entry.end else None

    def entry(self, index: int) -> CfiEntry:
        """Return the entry that begins at `starts[index]`."""
        entry = self._entries.get(index)
        if entry is None:
            entry = self._entry(*self._record(self.positions[index]))
            if entry.start != self.starts[index]:
                raise FormatError("an unwind entry disagrees with its index")
            self._entries[index] = entry
        return entry

    def cie(self, position: int) -> Cie:
        return self._cies.get(position) or self._cies.setdefault(position, self._read_cie(position))

    def _scan(self) -> Iterator[tuple[int, int]]:
        position = 0
        with suppress(FormatError):  # At the terminator, or where the lengths stop making sense.
            while True:
                cie_at, body, end = self._record(position)
                with suppress(FormatError):
                    # The linker leaves a discarded function's entry in .debug_frame, at address 0.
                    if cie_at is not None and 0 < (entry := self._entry(cie_at, body, end)).start < entry.end:
                        yield entry.start, position
                position = end

    def _record(self, position: int) -> tuple[int | None, int, int]:
        """Return where a record's CIE is (None if it is one itself), where its body is, and its end."""
        if not 0 <= position <= len(self.data) - 8:
            raise FormatError("an unwind entry lies outside its table")
        length, link = self._short_head.unpack_from(self.data, position)
        link_at, body = position + 4, position + 8
        if length == _LONG_FORMAT and position + 20 <= len(self.data):
            length, link = self._long_head.unpack_from(self.data, position)
            link_at, body = position + 12, position + 20
        end = link_at + length
        if not body <= end <= len(self.data):
            raise FormatError("an unwind entry has an impossible length")
        if self.is_debug:
            return (None if link & _LONG_FORMAT == _LONG_FORMAT else link), body, end
        return (link_at - link if link else None), body, end

    def _entry(self, cie_at: int | None, body: int, end: int) -> CfiEntry:
        if cie_at is None:
            raise FormatError("an index of unwind entries leads to a CIE")
        cie = self.cie(cie_at)
        _, encoding, layout, augmented = cie
        position = body + layout.size
        if position + augmented > end:
            raise FormatError("an unwind entry is cut short")
        start, size = layout.unpack_from(self.data, body)
        if encoding & PC_RELATIVE:
            start = (start + self.address + body) & self._word_mask
        if augmented:
            skipped = self.data[position]
            if skipped >= 0x80:
                raise FormatError("an unwind entry's augmentation is longer than a pointer can be")
            position += 1 + skipped
        program = self.data[position:end].tobytes()
        return CfiEntry(start, start + size, cie, program, self.address + position)

    def _read_cie(self, position: int) -> Cie:
        arch = self.arch
        link, body, end = self._record(position)
        reader = Reader(self.data[:end], arch.byte_order, body)
        version = reader.unsigned(1)
        if link is not None or version not in (1, 3, 4):
            raise FormatError("an unwind entry has no CIE of a known version")
        augmentation = b"".join(iter(lambda: reader.take(1), b"\0"))
        if version == 4 and reader.take(2) != bytes([arch.word_size, 0]):
            raise FormatError("a CIE has another architecture's address size")
        alignments = reader.uleb(), reader.sleb()
        return_column = reader.unsigned(1) if version == 1 else reader.uleb()
        augmented = augmentation.startswith(b"z")
        if not augmented and augmentation not in (b"", b"S"):
            raise FormatError(f"a CIE has the unknown augmentation {augmentation!r}")
        details = Reader(reader.take(reader.uleb() if augmented else 0), arch.byte_order)
        encoding = _pointer_encoding(augmentation, details, arch)
        instructions = reader.take(end - reader.position)
        conventions = Conventions(*alignments, return_column, b"S" in augmentation, instructions)
        if conventions not in self._interpreters:
            self._interpreters[conventions] = Interpreter(arch, conventions)
        layout = struct.Struct(STRUCT_ORDER[arch.byte_order] + 2 * pointer_format(encoding, arch.word_size))
        return Cie(self._interpreters[conventions], encoding, layout, augmented)


def _pointer_encoding(augmentation: bytes, details: Reader, arch: Arch) -> int:
    """Return how a CIE's entries encode their range, skipping what only exceptions need."""
    for letter in augmentation.decode("latin-1"):
        if letter == "R":
            return details.unsigned(1)
        if letter == "L":
            details.take(1)
        elif letter == "P":
            _read_pointer(details, details.unsigned(1) & 0x0F, 0, arch)
    return ABSOLUTE


def _read_pointer(reader: Reader, encoding: int, data_address: int, arch: Arch) -> int:
    base = data_address + reader.position if encoding & PC_RELATIVE else 0
    layout = STRUCT_ORDER[arch.byte_order] + pointer_format(encoding, arch.word_size)
    value: int = struct.unpack(layout, reader.take(struct.calcsize(layout)))[0]
    return (base + value) & arch.word_mask
