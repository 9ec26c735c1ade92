"""One generated function, in the form in which tables and instructions are read."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.arch import for_elf
from pyunwind.binary.elf.file import PF_X, PT_LOAD, SHF_EXECINSTR, Elf, Section, Segment

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer
    from pyunwind.columnar.byte_order import ByteOrder

SHT_PROGBITS = 1
BASE = 0x1000
"""The code's address. An FDE that starts at 0 is taken for that of a function that the linker dropped."""
TABLE_ALIGNMENT = 8
"""A jitdump's .eh_frame counts on lying after the code, at a multiple of this (perf's util/genelf.c)."""


class CodeImage(Elf):
    """The code is at offset 0. There are no headers to read."""

    def __init__(self, machine: int, byte_order: ByteOrder, code: Buffer, eh_frame: bytes = b"") -> None:
        table_at = -(-len(code) // TABLE_ALIGNMENT) * TABLE_ALIGNMENT
        self.path = ""
        self.data = memoryview(bytes(code).ljust(table_at, b"\0") + eh_frame if eh_frame else code)
        self.arch = for_elf(machine, 8, byte_order) or for_elf(machine, 4, byte_order)
        self.word_size, self.byte_order = self.arch.word_size if self.arch else 8, byte_order
        self.type = self.entry = self.flags = 0
        text, table = _segment(PF_X, 0, len(code)), _segment(0, table_at, len(eh_frame))
        self.code_segments, self.segments, self.loads = [text], [text, table], [text, table]
        self.sections = [_section(".text", SHF_EXECINSTR, text)]
        if eh_frame:
            self.sections.append(_section(".eh_frame", 0, table))


def _segment(flags: int, offset: int, size: int) -> Segment:
    return Segment(PT_LOAD, flags, offset, BASE + offset, size, size)


def _section(name: str, flags: int, segment: Segment) -> Section:
    return Section(name, SHT_PROGBITS, flags, segment.address, segment.offset, segment.size, 0, 0)
