"""Finding the stubs through which code calls other objects, and the GOT slot that each jumps through.

Each finder takes a section's code, its address and the GOT's, and yields (start, end, slot) with start
and end relative to the section. Going by the instructions suits every linker; counting entries does not.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.arrays import STRUCT_ORDER, word_view

if TYPE_CHECKING:
    from pyunwind.arrays import ByteOrder, Ints

Stubs = Iterator[tuple[int, int, int]]


def _signed(value: int, bits: int) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def _x86_jumps(code: memoryview) -> tuple[Ints, Ints, Ints, Ints]:
    """An entry is [endbr] [mold's load of an index] [bnd] jmp *slot. Padding ends one of 8 bytes, not 16.

    Return where each starts and ends, where its jump is, and the jump's operand.
    """
    words = word_view(bytes(code) + bytes(32), "i4", "little")
    starts = np.arange(0, len(code), 8)
    at = starts + 4 * (words[starts] & 0xFFFFFF == 0x1E0FF3)
    at += 6 * (words[at] & 0xFFFF == 0xBB41) + 5 * (words[at] & 0xFF == 0xB9)
    at += words[at] & 0xFF == 0xF2
    opcode, padding = words[at] & 0xFFFF, words[starts + 6] & 0xFFFF
    is_jump = ((opcode == 0x25FF) | (opcode == 0xA3FF)) & (at + 6 <= len(code))
    is_short = (at == starts) & ((padding == 0x9066) | (padding == 0xCCCC))
    is_short |= (at == starts + 1) & (padding >> 8 == 0x90)
    is_jump[1::2] &= (is_jump & is_short)[:-1:2]
    starts, at = starts[is_jump], at[is_jump]
    return starts, starts + np.where(is_short[is_jump], 8, 16), at, words[at + 2]


def x86_64(code: memoryview, address: int, got: int) -> Stubs:
    starts, ends, jumps, operands = _x86_jumps(code)
    slots = (jumps + 6 + operands).view(np.uint64) + np.uint64(address)
    return zip(starts.tolist(), ends.tolist(), slots.tolist(), strict=True)


def x86(code: memoryview, address: int, got: int) -> Stubs:
    """Position-independent code has the GOT's address in ebx."""
    for start, end, jump, operand in zip(*(column.tolist() for column in _x86_jumps(code)), strict=True):
        yield start, end, (got if code[jump + 1] == 0xA3 else 0) + operand & 0xFFFFFFFF


def _words(code: memoryview) -> list[int]:
    return list(struct.unpack_from(f"<{len(code) // 4}I", code))


def aarch64(code: memoryview, address: int, got: int) -> Stubs:
    """[bti c]; adrp x16, page; ldr x17, [x16, offset]; add; [autia1716]; br x17"""
    words = _words(code)
    for at, (adrp, ldr) in enumerate(pairwise(words)):
        if adrp & 0x9F00001F == 0x90000010 and ldr & 0xFFC003FF == 0xF9400211:
            pages = _signed((adrp >> 5 & 0x7FFFF) << 2 | adrp >> 29 & 3, 21)
            first = at - (words[at - 1] == 0xD503245F)
            end = at + 4 + (words[at + 3 : at + 4] == [0xD503219F])
            yield 4 * first, 4 * end, (address + 4 * at & -4096) + pages * 4096 + (ldr >> 10 & 0xFFF) * 8


def arm(code: memoryview, address: int, got: int) -> Stubs:
    """[bx pc, from Thumb]; add ip, pc, #a; add ip, ip, #b, once or twice; ldr pc, [ip, #c]!"""
    words = _words(code)
    start = slot = 0
    for at, word in enumerate(words):
        value, rotation = word & 0xFF, 2 * (word >> 8 & 15)
        immediate = (value >> rotation | value << 32 - rotation) & 0xFFFFFFFF
        if word >> 12 == 0xE28FC:
            start, slot = at - (words[at - 1] & 0xFFFF == 0x4778), address + 4 * at + 8 + immediate
        elif word >> 12 == 0xE28CC:
            slot += immediate
        elif word >> 12 == 0xE5BCF:
            yield 4 * start, 4 * at + 4, slot + (word & 0xFFF) & 0xFFFFFFFF


def riscv64(code: memoryview, address: int, got: int) -> Stubs:
    """auipc t3, high; ld t3, low(t3); jalr t1, t3; nop"""
    words = _words(code)
    for at, (auipc, load) in enumerate(pairwise(words)):
        if auipc & 0xFFF == 0xE17 and load & 0xFFFFF == 0xE3E03:
            yield 4 * at, 4 * at + 16, address + 4 * at + _signed(auipc & -4096, 32) + _signed(load >> 20, 12)


def s390x(code: memoryview, address: int, got: int) -> Stubs:
    """Entries of 32 bytes that start with larl %r1, slot."""
    for start in range(0, len(code) - 31, 32):
        opcode, halfwords = struct.unpack_from(">Hi", code, start)
        if opcode == 0xC010:
            yield start, start + 32, address + start + 2 * halfwords


def _powerpc_runs(
    code: memoryview, byte_order: ByteOrder, mask: int, first: int
) -> Iterator[tuple[int, list[int]]]:
    """Find the runs of at most 8 instructions from one that matches up to a bctr. Stubs lie in .text."""
    words = np.frombuffer(code, STRUCT_ORDER[byte_order] + "u4", len(code) // 4)
    for at in np.flatnonzero(words & mask == first).tolist():
        run = words[at : at + 8].tolist()
        # ELFv1 stubs may end in bnectr+ and a branch to the resolver.
        ends = [
            index + 1 + (word != 0x4E800420)
            for index, word in enumerate(run)
            if word in (0x4E800420, 0x4CE20420)
        ]
        if ends and ends[0] >= 4:
            yield 4 * at, run[: ends[0]]


def ppc32(code: memoryview, address: int, got: int) -> Stubs:
    """lis r11, high; lwz r11, low(r11); mtctr r11; bctr

    A position-independent stub goes by r30, whose value only its caller's code knows.
    """
    for start, run in _powerpc_runs(code, "big", 0xFFFF0000, 0x3D600000):
        if run[1] >> 16 == 0x816B and len(run) == 4:
            yield start, start + 16, (run[0] << 16) + _signed(run[1], 16) & 0xFFFFFFFF


def ppc64(code: memoryview, address: int, got: int, byte_order: ByteOrder = "big") -> Stubs:
    """std r2, 24 or 40(r1); [addis rX, r2, high]; ld r12, low(rX or r2); mtctr r12; ...; bctr"""
    for start, run in _powerpc_runs(code, byte_order, 0xFFFFFFCF, 0xF8410008):
        has_high = run[1] & 0xFC1F0000 == 0x3C020000
        load = run[1 + has_high]
        if load & 0xFFE00003 == 0xE9800000 and (has_high or load >> 16 & 31 == 2):
            # r2 points 32 KiB into the GOT.
            slot = got + 0x8000 + (_signed(run[1], 16) << 16 if has_high else 0) + _signed(load, 16)
            yield start, start + 4 * len(run), slot


def ppc64le(code: memoryview, address: int, got: int) -> Stubs:
    return ppc64(code, address, got, "little")
