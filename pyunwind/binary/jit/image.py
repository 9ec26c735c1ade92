"""One generated function, in the form in which tables and instructions are read."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.arch import for_elf
from pyunwind.binary.elf.file import PF_X, PT_LOAD, SHF_EXECINSTR, Elf, Section, Segment

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer, ByteOrder

SHT_PROGBITS = 1
TABLE_ALIGNMENT = 8
"""A jitdump's .eh_frame counts on lying after the code, at a multiple of this (perf's util/genelf.c)."""


class CodeImage(Elf):
    """The code is at address and offset 0. There are no headers to read."""

    def __init__(self, machine: int, byte_order: ByteOrder, code: Buffer, eh_frame: bytes = b"") -> None:
        table_at = -(-len(code) // TABLE_ALIGNMENT) * TABLE_ALIGNMENT
        self.path = ""
        self.data = memoryview(bytes(code).ljust(table_at, b"\0") + eh_frame if eh_frame else code)
        self.arch = for_elf(machine, 8, byte_order) or for_elf(machine, 4, byte_order)
        self.word_size, self.byte_order = self.arch.word_size if self.arch else 8, byte_order
        self.type = self.entry = self.flags = 0
        self.code_segments = [Segment(PT_LOAD, PF_X, 0, 0, len(code), len(code))]
        table = Segment(PT_LOAD, 0, table_at, table_at, len(eh_frame), len(eh_frame))
        self.segments = self.loads = [*self.code_segments, table]
        self.sections = [Section(".text", SHT_PROGBITS, SHF_EXECINSTR, 0, 0, len(code), 0, 0)]
        if eh_frame:
            self.sections.append(
                Section(".eh_frame", SHT_PROGBITS, 0, table_at, table_at, len(eh_frame), 0, 0)
            )
