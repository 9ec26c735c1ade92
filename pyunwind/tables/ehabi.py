"""ARM's exception tables, .ARM.exidx and .ARM.extab. They describe function bodies, not prologues.

EHABI, sections 6, 7 and 10: https://github.com/ARM-software/abi-aa/blob/main/ehabi32/ehabi32.rst
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import STRUCT_ORDER
from pyunwind.errors import FormatError
from pyunwind.rule import CFA, Expression, Method, Place, Rule, Value
from pyunwind.tables.encodings import Reader
from pyunwind.tables.entry import Entry
from pyunwind.tables.expression import BREGX, CONSTANT, DEREF, PLUS

if TYPE_CHECKING:
    from pyunwind.binary.elf.file import Elf, Segment

SP, LR, PC = 13, 14, 15
CANTUNWIND = 1
COMPACT = 1 << 31
FINISH, POP_ARGUMENTS, ADD_LARGE, POP_VFP_FSTMX, POP_AUTHENTICATION_CODE, AUTHENTICATE = range(0xB0, 0xB6)
POP_WMMX, POP_WMMX_CONTROL, POP_VFP_HIGH, POP_VFP = range(0xC6, 0xCA)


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
        if first[0] == 0x80:
            return first[1:]
        if first[0] in (0x81, 0x82):
            return first[2:] + self._words(address + 4, first[1])
        if first[0] & 0x80:
            raise FormatError("an EXIDX entry has an unknown personality index")
        # A routine of the language's own. Those of GCC and LLVM all go on with a count and instructions.
        second = self._words(address + 4, 1)
        return second[1:] + self._words(address + 8, second[0])

    def _words(self, address: int, count: int) -> bytes:
        """Instructions are packed from each word's most significant byte down."""
        reader = Reader(self._elf.read(address, 4 * count), self._elf.byte_order)
        return b"".join(reader.unsigned(4).to_bytes(4, "big") for _ in range(count))


def _follow(prel31: Any, address: Any) -> Any:
    """Return where the signed 31-bit distance that is stored at `address` leads."""
    return address + (prel31 & 0x3FFFFFFF) - (prel31 & 0x40000000) & 0xFFFFFFFF


class _Term(NamedTuple):
    """value = register + offsets[0], then for each further offset, value = *value + offset."""

    register: int
    offsets: tuple[int, ...] = (0,)

    def plus(self, distance: int) -> _Term:
        return _Term(self.register, (*self.offsets[:-1], self.offsets[-1] + distance))

    def loaded(self) -> _Term:
        return _Term(self.register, (*self.offsets, 0))

    def value(self, cfa: Place) -> Value:
        first, *further = self.offsets
        if further in ([], [0]):
            if self.register == cfa.base:
                return Place(CFA, first - cfa.offset, bool(further))
            return Place(self.register, first, bool(further))
        operations = [(BREGX, self.register, first)]
        for offset in further:
            operations += [(DEREF, 0, 0), (CONSTANT, offset, 0), (PLUS, 0, 0)]
        return Expression(tuple(operations))


class _Machine:
    """The virtual stack pointer and the popped registers, in terms of the frame's own registers."""

    def __init__(self) -> None:
        self.vsp = _Term(SP)
        self.popped: dict[int, _Term] = {}
        self._cfa = Place(SP)

    def move_to(self, vsp: _Term) -> None:
        self.vsp = vsp
        if len(vsp.offsets) == 1:
            self._cfa = Place(vsp.register, vsp.offsets[0])

    def pop(self, mask: int) -> None:
        for number in _bits(mask):
            self.popped[number] = self.vsp.loaded()
            self.move_to(self.vsp.plus(4))
        self.vsp = self.popped.pop(SP, self.vsp)

    def rule(self) -> Rule:
        saved = {number: term.value(self._cfa) for number, term in self.popped.items()}
        if (sp := self.vsp.value(self._cfa)) != Place(CFA):
            saved[SP] = sp
        return_address = saved.get(PC) or saved.get(LR) or Place(LR)
        # Only the kernel saves the pc of a frame that made no call.
        return Rule(self._cfa, return_address, tuple(sorted(saved.items())), Method.EXIDX, PC in saved)


def _bits(mask: int) -> Iterable[int]:
    return (number for number in range(16) if mask >> number & 1)


@lru_cache(maxsize=4096)
def decode(instructions: bytes) -> Rule | None:
    """Turn unwinding instructions into a rule, or None if they refuse to unwind."""
    reader, machine = Reader(instructions, "big"), _Machine()
    while reader.position < len(instructions) and (opcode := reader.unsigned(1)) != FINISH:
        if opcode >> 4 == 0x8:
            mask = (opcode & 0xF) << 12 | reader.unsigned(1) << 4
            if not mask:
                return None
            machine.pop(mask)
        elif opcode >> 4 == 0x9 and (source := opcode & 0xF) not in (SP, PC):
            machine.move_to(machine.popped.get(source) or _Term(source))
        elif opcode >> 4 == 0xA:
            machine.pop((2 << (opcode & 7)) - 1 << 4 | bool(opcode & 8) << LR)
        elif opcode == POP_ARGUMENTS:
            machine.pop(_four_bit_mask(reader))
        else:
            machine.move_to(machine.vsp.plus(_distance(opcode, reader)))
    return machine.rule()


def _distance(opcode: int, reader: Reader) -> int:
    """Return how far an instruction that pops no core register moves the stack pointer."""
    if opcode < 0x80:
        return ((opcode & 0x3F) * 4 + 4) * (-1 if opcode & 0x40 else 1)
    if opcode == ADD_LARGE and (words := reader.uleb()) < 1 << 28:
        return 0x204 + 4 * words
    if opcode in (POP_AUTHENTICATION_CODE, AUTHENTICATE):
        return 4 if opcode == POP_AUTHENTICATION_CODE else 0
    if opcode == POP_WMMX_CONTROL:
        return 4 * _four_bit_mask(reader).bit_count()
    # FSTMX stores one word more than the doublewords that it saves.
    if opcode in (POP_VFP_FSTMX, POP_WMMX, POP_VFP_HIGH, POP_VFP):
        return 8 * (reader.unsigned(1) & 0xF) + (12 if opcode == POP_VFP_FSTMX else 8)
    if opcode & 0xF8 in (0xB8, 0xC0, 0xD0):
        return 8 * (opcode & 7) + (12 if opcode < 0xC0 else 8)
    raise FormatError(f"the EXIDX instruction {opcode:#x} is reserved, or its operand is")


def _four_bit_mask(reader: Reader) -> int:
    mask = reader.unsigned(1)
    if not 0 < mask < 0x10:
        raise FormatError("an EXIDX instruction has a reserved operand")
    return mask
