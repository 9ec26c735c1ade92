"""Splitting an x86 instruction into its fields, which is the only way to learn its length."""

from __future__ import annotations

from typing import NamedTuple

RIP = 16
"""As an `Instruction.base`."""
VECTOR = 0x400
"""Added to the opcode of a VEX or EVEX instruction that writes no general register."""

PREFIXES = frozenset(b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3")
ARITHMETIC = range(0, 0x40, 8)
WITH_MODRM = {first + form for first in ARITHMETIC for form in range(4)} | {0x62, 0x63, 0x69, 0x6B}
WITH_MODRM |= {*range(0x80, 0x90), 0xC0, 0xC1, *range(0xC4, 0xC8), *range(0xD0, 0xD4), *range(0xD8, 0xE0)}
WITH_MODRM |= {0xF6, 0xF7, 0xFE, 0xFF, *range(0x100, 0x400)}
WITH_MODRM -= {*range(0x105, 0x10A), 0x10B, 0x10E, *range(0x130, 0x138), 0x177, *range(0x180, 0x190)}
WITH_MODRM -= {0x1A0, 0x1A1, 0x1A2, 0x1A8, 0x1A9, 0x1AA, *range(0x1C8, 0x1D0)}
WITH_BYTE = {first + 4 for first in ARITHMETIC} | {0x6A, 0x6B, *range(0x70, 0x81), 0x82, 0x83, 0xA8}
WITH_BYTE |= {*range(0xB0, 0xB8), 0xC0, 0xC1, 0xC6, 0xCD, 0xD4, 0xD5, *range(0xE0, 0xE8), 0xEB, 0x10F}
WITH_BYTE |= {*range(0x170, 0x174), 0x1A4, 0x1AC, 0x1BA, 0x1C2, 0x1C4, 0x1C5, 0x1C6, *range(0x300, 0x400)}
WITH_OPERAND = {first + 5 for first in ARITHMETIC} | {0x68, 0x69, 0x81, 0xA9, *range(0xB8, 0xC0), 0xC7}
WITH_DISTANCE = {0xE8, 0xE9, *range(0x180, 0x190)}
VEX_WRITING_REGISTERS = {0x150, 0x1C5, 0x1D7, *range(0x2F2, 0x2F8), 0x3F0}


class Instruction(NamedTuple):
    """Registers are numbered as they are encoded."""

    size: int
    opcode: int
    """With 0x100 added after 0F, 0x200 after 0F 38, and 0x300 after 0F 3A."""
    rex: int
    whole: bool
    """Whether the operands are as wide as an address."""
    reg: int
    """ModRM's reg field, or else the register in the opcode."""
    rm: int | None
    """The other operand, if it is a register."""
    base: int | None
    """If the other operand is at a register + `displacement`, with no index or segment."""
    displacement: int
    immediate: int


def parse(code: bytes, word_size: int) -> Instruction | None:
    """Return the first instruction in `code`, if it is there whole."""
    try:
        instruction = _parse(code, word_size == 8)
    except IndexError:
        return None
    return instruction if instruction.size <= len(code) else None


def _parse(code: bytes, long_mode: bool) -> Instruction:
    at = rex = 0
    while code[at] in PREFIXES:
        at += 1
    prefixes = code[:at]
    if long_mode and code[at] >> 4 == 4:
        rex = code[at]
        at += 1
    opcode, at, vector = code[at], at + 1, False
    if opcode == 0x0F:
        opcode, at = 0x100 | code[at], at + 1
        if opcode in (0x138, 0x13A):
            opcode, at = (0x200 if opcode == 0x138 else 0x300) | code[at], at + 1
    elif opcode in (0xC5, 0xC4, 0x62) and (long_mode or code[at] >= 0xC0):
        short = opcode == 0xC5
        rex = ~code[at] >> 5 & (4 if short else 7) if long_mode else 0
        page = 1 if short else code[at] & 7
        at += 1 if short else 2 if opcode == 0xC4 else 3
        opcode, at = (page if page <= 3 else 2) << 8 | code[at], at + 1
        vector = opcode not in VEX_WRITING_REGISTERS

    reg, rm, base, displacement = opcode & 7 | (rex & 1) << 3, None, None, 0
    if opcode in WITH_MODRM:
        reg = code[at] >> 3 & 7 | (rex & 4) << 1
        if code[at] >= 0xC0:
            rm, at = code[at] & 7 | (rex & 1) << 3, at + 1
        else:
            base, displacement, at = _memory_operand(code, at, rex, long_mode)
            if 0x64 in prefixes or 0x65 in prefixes or 0x67 in prefixes:
                base = None

    narrow = 0x66 in prefixes and not rex & 8
    is_test = opcode in (0xF6, 0xF7) and reg & 7 < 2
    if opcode in WITH_BYTE or (is_test and opcode == 0xF6):
        size = 1
    elif opcode in WITH_OPERAND or is_test:
        size = 8 if rex & 8 and 0xB8 <= opcode < 0xC0 else 2 if narrow else 4
    elif 0xA0 <= opcode < 0xA4:
        size = (8 if long_mode else 4) >> (0x67 in prefixes)
    else:
        size = 4 if opcode in WITH_DISTANCE else 2 if opcode == 0xC2 else 0
    immediate = int.from_bytes(code[at : at + size], "little", signed=True)
    whole = bool(rex & 8) if long_mode else not narrow
    return Instruction(
        at + size, opcode + VECTOR * vector, rex, whole, reg, rm, base, displacement, immediate
    )


def _memory_operand(code: bytes, at: int, rex: int, long_mode: bool) -> tuple[int | None, int, int]:
    """Return the base, the displacement, and where the operand ends."""
    mod, low = code[at] >> 6, code[at] & 7
    has_sib, indexed = low == 4, False
    if has_sib:
        at += 1
        low, indexed = code[at] & 7, code[at] >> 3 & 7 != 4 or bool(rex & 2)
    base = None if indexed else low | (rex & 1) << 3
    size = (0, 1, 4)[mod]
    if mod == 0 and low == 5:
        base, size = RIP if long_mode and not has_sib else None, 4
    end = at + 1 + size
    return base, int.from_bytes(code[at + 1 : end], "little", signed=True), end
