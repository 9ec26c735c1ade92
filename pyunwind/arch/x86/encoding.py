"""Splitting an x86 instruction into its fields, which is the only way to learn its length."""

from __future__ import annotations

from typing import NamedTuple

from pyunwind.arch.x86 import opcodes as op

RIP = 16
"""As an `Instruction.base`."""
VECTOR = 0x400
"""Added to the opcode of a VEX or EVEX instruction that writes no general register."""
SP, BP = 4, 5
"""As they are encoded. In ModRM they stand for a SIB byte, and with mod 0 for a displacement alone."""
DIRECT = 3
"""As ModRM's mod: the operand is a register."""
LONGEST_INSTRUCTION = 15


class Instruction(NamedTuple):
    """Registers are numbered as they are encoded."""

    size: int
    opcode: int
    """As `opcodes` numbers them."""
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
    while code[at] in op.PREFIXES:
        at += 1
    prefixes = code[:at]
    if long_mode and code[at] in op.REX:
        rex = code[at]
        at += 1
    opcode, at, vector = code[at], at + 1, False
    if opcode == op.ESCAPE:
        page, opcode, at = 1, code[at], at + 1
        if (0x100 | opcode) in (op.ESCAPE_38, op.ESCAPE_3A):
            page, opcode, at = 2 if (0x100 | opcode) == op.ESCAPE_38 else 3, code[at], at + 1
        opcode |= page << 8
    elif opcode in (op.VEX2, op.VEX3, op.EVEX) and (long_mode or (code[at] >> 6) == DIRECT):
        # These have REX's bits inverted, and the number of the opcode's page.
        short = opcode == op.VEX2
        rex = (~code[at] >> 5) & (op.REX_R if short else 7) if long_mode else 0
        page = 1 if short else code[at] & 7
        at += 1 if short else 2 if opcode == op.VEX3 else 3
        opcode, at = ((page if page <= 3 else 2) << 8) | code[at], at + 1
        vector = opcode not in op.VEX_WRITES_REG

    high = 8 if rex & op.REX_B else 0
    reg, rm, base, displacement = high + (opcode & 7), None, None, 0
    if opcode in op.WITH_MODRM:
        reg = (8 if rex & op.REX_R else 0) + ((code[at] >> 3) & 7)
        if (code[at] >> 6) == DIRECT:
            rm, at = high + (code[at] & 7), at + 1
        else:
            base, displacement, at = _memory_operand(code, at, rex, long_mode)
            if op.FS in prefixes or op.GS in prefixes or op.ADDRESS_SIZE in prefixes:
                base = None

    is_wide = bool(rex & op.REX_W)
    is_narrow = op.OPERAND_SIZE in prefixes and not is_wide
    is_test = opcode in (op.UNARY8, op.UNARY) and (reg & 7) in op.TESTS
    if opcode in op.WITH_BYTE or (is_test and opcode == op.UNARY8):
        size = 1
    elif opcode in op.WITH_OPERAND or is_test:
        size = 8 if is_wide and opcode in op.MOV_REG_IMM else 2 if is_narrow else 4
    elif opcode in op.MOV_ABSOLUTE:
        size = (8 if long_mode else 4) >> (op.ADDRESS_SIZE in prefixes)
    else:
        size = 4 if opcode in op.WITH_DISTANCE else 2 if opcode == op.RET_IMM16 else 0
    immediate = int.from_bytes(code[at : at + size], "little", signed=True)
    whole = is_wide if long_mode else not is_narrow
    return Instruction(
        at + size, opcode + VECTOR * vector, rex, whole, reg, rm, base, displacement, immediate
    )


def _memory_operand(code: bytes, at: int, rex: int, long_mode: bool) -> tuple[int | None, int, int]:
    """Return the base, the displacement, and where the operand ends."""
    mod, low = code[at] >> 6, code[at] & 7
    has_sib, indexed = low == SP, False
    if has_sib:
        at += 1
        low, indexed = code[at] & 7, ((code[at] >> 3) & 7) != SP or bool(rex & op.REX_X)
    base = None if indexed else (8 if rex & op.REX_B else 0) + low
    size = (0, 1, 4)[mod]
    if mod == 0 and low == BP:
        base, size = RIP if long_mode and not has_sib else None, 4
    end = at + 1 + size
    return base, int.from_bytes(code[at + 1 : end], "little", signed=True), end
