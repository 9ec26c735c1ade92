"""ARM's exception tables, .ARM.exidx and .ARM.extab. They describe function bodies, not prologues.

EHABI, sections 6, 7 and 10: https://github.com/ARM-software/abi-aa/blob/main/ehabi32/ehabi32.rst
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.arch.bits import IntOrInts, bit, field, signed
from pyunwind.columnar.byte_order import STRUCT_ORDER
from pyunwind.errors import FormatError
from pyunwind.rule import Method, Place, Rule
from pyunwind.tables.encodings import Reader
from pyunwind.tables.entry import Entry
from pyunwind.tables.terms import Term, as_value, loaded, shifted

if TYPE_CHECKING:
    from pyunwind.binary.elf.file import Elf, Segment

SP, LR, PC = 13, 14, 15
CANTUNWIND = 1
COMPACT = 1 << 31
SU16, LU16, LU32 = 0x80, 0x81, 0x82
"""The top bytes of the compact models (section 7.3): that bit, and the index of a personality routine."""

# The instructions, from section 10.3. Those with a range have an operand in their low bits.
ADD, SUBTRACT = range(0x40), range(0x40, 0x80)
POP_UNDER_MASK, SET_VSP, POP_FROM_R4 = range(0x80, 0x90), range(0x90, 0xA0), range(0xA0, 0xB0)
FINISH, POP_ARGUMENTS, ADD_LARGE, POP_VFP_FSTMX = 0xB0, 0xB1, 0xB2, 0xB3
POP_AUTHENTICATION_CODE, AUTHENTICATE = 0xB4, 0xB5
POP_FROM_D8_FSTMX, POP_FROM_WR10, POP_FROM_D8 = range(0xB8, 0xC0), range(0xC0, 0xC6), range(0xD0, 0xD8)
POP_WMMX, POP_WMMX_CONTROL, POP_VFP_HIGH, POP_VFP = 0xC6, 0xC7, 0xC8, 0xC9
LEAST_LARGE = 0x204
"""What ADD_LARGE adds with an operand of 0."""


class ExidxEntry(Entry):
    """The linker merges equal neighbours, so one entry may cover several functions."""

    __slots__ = ("_rule", "instructions")
    method = Method.EXIDX

    def __init__(self, start: int, end: int, instructions: bytes, rule: Rule) -> None:
        self.start = start
        self.end = end
        self.instructions = instructions
        self._rule = rule

    def rule(self, address: int) -> Rule:
        return self._rule


class ExidxTable:
    """Pairs of words: a function's address, then its instructions or where they are."""

    def __init__(self, elf: Elf, segment: Segment) -> None:
        data = elf.contents(segment)
        words = np.frombuffer(data, STRUCT_ORDER[elf.byte_order] + "u4", len(data) // 8 * 2).astype(np.int64)
        starts = _follow(words[::2], segment.address + 8 * np.arange(len(words) // 2)) & ~1
        if (starts[1:] < starts[:-1]).any():
            raise FormatError(".ARM.exidx is not sorted")
        self._elf = elf
        self._address = segment.address
        self._starts = starts.data
        self._contents = words[1::2].data
        self._entries: dict[int, ExidxEntry | None] = {}

    def find(self, address: int) -> ExidxEntry | None:
        index = bisect_right(self._starts, address) - 1
        if index < 0:
            return None
        if index not in self._entries:
            self._entries[index] = self._entry(index)
        entry = self._entries[index]
        return entry if entry and address < entry.end else None

    def _entry(self, index: int) -> ExidxEntry | None:
        start, content = self._starts[index], self._contents[index]
        if content == CANTUNWIND:
            return None
        at = self._address + 8 * index + 4
        instructions = self._instructions(at if content & COMPACT else _follow(content, at))
        rule = decode(instructions)
        # An entry has no size: it lasts until the next one, or to the end of its code.
        segments = self._elf.code_segments
        end = next((s.address + s.size for s in segments if 0 <= start - s.address < s.size), start)
        return rule and ExidxEntry(
            start, min([end, *self._starts[index + 1 : index + 2]]), instructions, rule
        )

    def _instructions(self, address: int) -> bytes:
        first = self._words(address, 1)
        if first[0] == SU16:
            return first[1:]
        if first[0] in (LU16, LU32):
            return first[2:] + self._words(address + 4, first[1])
        if bit(first[0], 7):
            raise FormatError("an EXIDX entry has an unknown personality index")
        # A routine of the language's own. Those of GCC and LLVM all go on with a count and instructions.
        second = self._words(address + 4, 1)
        return second[1:] + self._words(address + 8, second[0])

    def _words(self, address: int, count: int) -> bytes:
        """Instructions are packed from each word's most significant byte down."""
        reader = Reader(self._elf.read(address, 4 * count), self._elf.byte_order)
        return b"".join(reader.unsigned(4).to_bytes(4, "big") for _ in range(count))


def _follow(prel31: IntOrInts, address: IntOrInts) -> IntOrInts:
    """Return where the signed 31-bit distance that is stored at `address` leads."""
    return (address + signed(prel31, 31)) & 0xFFFFFFFF


class _Machine:
    """The virtual stack pointer and the popped registers, in terms of the frame's own registers."""

    def __init__(self) -> None:
        self.vsp: Term = (SP, 0)
        self.popped: dict[int, Term] = {}
        self._cfa = self.vsp

    def move_to(self, vsp: Term) -> None:
        self.vsp = vsp
        if len(vsp) == 2:
            self._cfa = vsp

    def pop(self, registers: Iterable[int]) -> None:
        for number in registers:
            self.popped[number] = loaded(self.vsp)
            self.move_to(shifted(self.vsp, 4))
        self.vsp = self.popped.pop(SP, self.vsp)

    def rule(self) -> Rule:
        saved = {number: as_value(term, self._cfa) for number, term in self.popped.items()}
        if self.vsp != self._cfa:
            saved[SP] = as_value(self.vsp, self._cfa)
        return_address = saved.get(PC) or saved.get(LR) or Place(LR)
        # Only the kernel saves the pc of a frame that made no call.
        interrupted = PC in saved
        return Rule(
            as_value(self._cfa), return_address, tuple(sorted(saved.items())), Method.EXIDX, interrupted
        )


def _registers(mask: int, first: int) -> list[int]:
    return [first + position for position in range(mask.bit_length()) if bit(mask, position)]


@lru_cache(maxsize=4096)
def decode(instructions: bytes) -> Rule | None:
    """Turn unwinding instructions into a rule, or None if they refuse to unwind."""
    reader, machine = Reader(instructions, "big"), _Machine()
    while reader.position < len(instructions) and (opcode := reader.unsigned(1)) != FINISH:
        if opcode in POP_UNDER_MASK:
            mask = (field(opcode, 3, 0) << 8) | reader.unsigned(1)
            if not mask:
                return None
            machine.pop(_registers(mask, first=4))
        elif opcode in SET_VSP and (source := field(opcode, 3, 0)) not in (SP, PC):
            machine.move_to(machine.popped.get(source) or (source, 0))
        elif opcode in POP_FROM_R4:
            machine.pop([*range(4, 5 + field(opcode, 2, 0)), *[LR] * bit(opcode, 3)])
        elif opcode == POP_ARGUMENTS:
            machine.pop(_registers(_four_bit_mask(reader), first=0))
        else:
            machine.move_to(shifted(machine.vsp, _distance(opcode, reader)))
    return machine.rule()


def _distance(opcode: int, reader: Reader) -> int:
    """Return how far an instruction that pops no core register moves the stack pointer."""
    if opcode in ADD or opcode in SUBTRACT:
        return (4 * field(opcode, 5, 0) + 4) * (1 if opcode in ADD else -1)
    if opcode == ADD_LARGE and (words := reader.uleb()) < (1 << 28):
        return LEAST_LARGE + 4 * words
    if opcode in (POP_AUTHENTICATION_CODE, AUTHENTICATE):
        return 4 if opcode == POP_AUTHENTICATION_CODE else 0
    if opcode == POP_WMMX_CONTROL:
        return 4 * _four_bit_mask(reader).bit_count()
    # FSTMX stores one word more than the doublewords that it saves.
    if opcode in (POP_VFP_FSTMX, POP_WMMX, POP_VFP_HIGH, POP_VFP):
        return 8 * field(reader.unsigned(1), 3, 0) + (12 if opcode == POP_VFP_FSTMX else 8)
    if opcode in (*POP_FROM_D8_FSTMX, *POP_FROM_WR10, *POP_FROM_D8):
        return 8 * field(opcode, 2, 0) + (12 if opcode in POP_FROM_D8_FSTMX else 8)
    raise FormatError(f"the EXIDX instruction {opcode:#x} is reserved, or its operand is")


def _four_bit_mask(reader: Reader) -> int:
    mask = reader.unsigned(1)
    if not 0 < mask < 0x10:
        raise FormatError("an EXIDX instruction has a reserved operand")
    return mask
