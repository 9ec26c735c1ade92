"""Sampled registers and stacks where they lie in a buffer, in perf's layout."""

from __future__ import annotations

import struct
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.arch import named
from pyunwind.backends.base import FrameState
from pyunwind.columnar.arrays import WordArray
from pyunwind.columnar.byte_order import STRUCT_ORDER

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.mappings import Mappings
    from pyunwind.columnar.arrays import Buffer, Ints

SLOT_SIZE = 8
"""perf stores every register in 64 bits, on 32-bit machines too."""


class RegisterLayout(NamedTuple):
    """Where a mask puts the registers: they are packed in the order of its bits."""

    size: int
    fields: struct.Struct
    """Unpacks every register as a word of the architecture's own size."""
    pc: int | None
    slots: dict[int, int]
    """DWARF number to index."""
    can_walk: bool
    """Whether it has the pc and sp."""


@cache
def register_layout(arch: Arch, mask: int) -> RegisterLayout:
    indices = [index for index in range(mask.bit_length()) if (mask >> index) & 1]
    slots = {arch.perf_registers[i]: slot for slot, i in enumerate(indices) if i in arch.perf_registers}
    pc = arch.perf_pc_in(mask)
    word = "Q" if arch.word_size == SLOT_SIZE else "4xI" if arch.byte_order == "big" else "I4x"
    fields = struct.Struct(STRUCT_ORDER[arch.byte_order] + word * len(indices))
    pc_slot = indices.index(pc) if pc in indices else None
    return RegisterLayout(len(indices), fields, pc_slot, slots, pc in indices and arch.sp in slots)


def is_narrow_mask(arch: Arch, mask: int) -> bool:
    """Whether this is what perf asks for when it was built for the 32-bit relative of `arch`."""
    return arch.compat is not None and register_layout(named(arch.compat), mask).can_walk


class Snapshots(NamedTuple):
    """Samples of one architecture and register mask, which has the pc and sp. The dump starts at sp."""

    arch: Arch
    layout: RegisterLayout
    data: Buffer
    registers_at: Ints
    stack_at: Ints
    stack_size: Ints
    space: Ints
    spaces: list[Mappings]
    pc_change: Ints | None = None
    """With `sp_change`, what to add to the recorded values for a state that the thread really was in."""
    sp_change: Ints | None = None

    def words(self) -> WordArray:
        return WordArray(self.data, "u4" if self.arch.word_size == 4 else "i8", self.arch.byte_order)

    def pcs(self) -> Ints:
        pcs = self.words()[self.register_at(self.layout.pc or 0)]
        return pcs if self.pc_change is None else pcs + self.pc_change

    def sps(self) -> Ints:
        sps = self.words()[self.register_at(self.layout.slots[self.arch.sp])]
        return sps if self.sp_change is None else sps + self.sp_change

    def register_at(self, slot: int) -> Ints:
        """Return the positions of a register as a word of the architecture's own size."""
        skipped = SLOT_SIZE - self.arch.word_size if self.arch.byte_order == "big" else 0
        return self.registers_at + (slot * SLOT_SIZE + skipped)

    def unpack(self, sample: int) -> tuple[Mappings, int, FrameState]:
        """Return one sample's mappings, its pc and its leaf frame."""
        arch, layout = self.arch, self.layout
        values = layout.fields.unpack_from(self.data, self.registers_at.item(sample))
        registers = {number: values[slot] for number, slot in layout.slots.items()}
        pc = values[layout.pc or 0]
        if self.pc_change is not None and self.sp_change is not None:
            pc = (pc + self.pc_change.item(sample)) & arch.word_mask
            registers[arch.sp] = (registers[arch.sp] + self.sp_change.item(sample)) & arch.word_mask
        start = self.stack_at.item(sample)
        dump = memoryview(self.data)[start : start + self.stack_size.item(sample)]
        frame = FrameState(arch, registers, dump, registers[arch.sp])
        return self.spaces[self.space.item(sample)], pc, frame
