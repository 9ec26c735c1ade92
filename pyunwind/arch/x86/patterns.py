"""Regular expressions for x86-64 instructions, made from the decoder's tables.

`re` passes over an instruction ten times as fast as the decoder looks one up.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby

from pyunwind.arch.x86 import opcodes as op
from pyunwind.arch.x86.encoding import BP, DIRECT, SP

ANY = range(8)
_ANY_NUMBER = "*+" if sys.version_info >= (3, 11, 5) else "*"
"""The possessive form keeps no way back, which is faster. Earlier versions lack it or get it wrong."""
SIB_OF_RSP = (SP << 3) | SP

_ORDINARY = frozenset(range(0x400)).difference(
    {op.CALL, op.JMP, op.JMP8, op.RET, op.RET_IMM16, *op.BRANCHES, *op.TRAPS},
    {*op.PUSH, *op.POP, *op.OTHER_PUSHES, *op.OTHER_POPS, op.LEAVE},
    {op.INT, op.SYSCALL, op.SYSENTER},  # After these, a new thread has another stack.
    {*op.DECIMAL_ADJUSTS, op.AAM, op.AAD, op.SALC, op.ARITHMETIC8_OLD},  # 64-bit mode lacks these.
    {*op.PREFIXES, *op.REX, op.ESCAPE, op.ESCAPE_38, op.ESCAPE_3A, op.VEX2, op.VEX3, op.EVEX},
    {op.UNARY8, op.UNARY, op.INDIRECT, *op.MOV_ABSOLUTE},  # The opcode does not tell their length.
)
"""The instructions that leave the stack alone and go on to the next."""
_IDLE = (_ORDINARY & op.WITH_MODRM) - op.span(0, 0xFF) - op.WRITES_REG - op.WRITES_RM
"""Those after an escape that have no effects. Nearly all are vector instructions."""
_COMMON = op.arithmetic(op.TO_RM, op.TO_REG) | {op.TEST8, op.TEST, op.LEA, op.MOVSXD}
_COMMON |= {op.MOV_TO_RM8, op.MOV_TO_RM, op.MOV_TO_REG}
_COMMON_WITH_BYTE = {op.ARITHMETIC8, op.ARITHMETIC_IMM8, op.SHIFT_IMM8, op.MOV_RM8_IMM}
_COMMON_VECTORS = {*op.MOVUPS, *op.MOVAPS, op.XORPS, op.NOP_RM}


def one_of(values: Iterable[int]) -> str:
    """Match one of these bytes."""
    runs = groupby(enumerate(sorted(values)), lambda pair: pair[1] - pair[0])
    ranges = ([value for _, value in run] for _, run in runs)
    return f"[{''.join('-'.join(map(exactly, sorted({run[0], run[-1]}))) for run in ranges)}]"


def exactly(*values: int) -> str:
    return re.escape(bytes(values).decode("latin-1"))


def either(*patterns: str) -> str:
    return f"(?:{'|'.join(patterns)})"


def opcodes(*numbers: int) -> str:
    """Match one of these, with its escapes."""
    pages = [[number & 0xFF for number in numbers if (number >> 8) == page] for page in range(4)]
    escapes = (), (op.ESCAPE,), (op.ESCAPE, op.ESCAPE_38 & 0xFF), (op.ESCAPE, op.ESCAPE_3A & 0xFF)
    forms = [exactly(*escape) + one_of(page) for escape, page in zip(escapes, pages, strict=True) if page]
    return either(*forms) if forms[1:] else forms[0]


def rex(having: int = 0, lacking: int = 0) -> str:
    return one_of(prefix for prefix in op.REX if (prefix & (having | lacking)) == having)


def _fields(mod: Iterable[int], reg: Iterable[int], rm: Iterable[int]) -> list[int]:
    return [(top << 6) | (middle << 3) | low for top in mod for middle in reg for low in rm]


def modrm(mod: Iterable[int] = range(4), reg: Iterable[int] = ANY, rm: Iterable[int] = ANY) -> str:
    """Match the ModRM bytes with these fields."""
    return one_of(_fields(mod, reg, rm))


def operand_forms(reg: Sequence[int] = ANY, direct: Sequence[int] = ANY, *, top: bool = True) -> list[str]:
    """List the forms of ModRM with its SIB byte and displacement. Each has one length.

    `direct` is what rm may be where it is a register, and `top` whether [rsp] is among them.
    """
    plain = [number for number in ANY if number not in (SP, BP)]
    # SIB has its base where ModRM has rm.
    sib_with_base = set(_fields(range(4), ANY, [*plain, SP])) - (set() if top else {SIB_OF_RSP})
    return [
        modrm([1], reg, [*plain, BP]) + ".",
        one_of(_fields([DIRECT], reg, direct) + _fields([0], reg, plain)),
        one_of(_fields([0, 2], reg, [BP]) + _fields([2], reg, plain)) + "....",
        modrm([1], reg, [SP]) + "..",
        modrm([0], reg, [SP]) + one_of(sib_with_base),
        modrm([2], reg, [SP]) + ".....",
        modrm([0], reg, [SP]) + modrm(rm=[BP]) + "....",
    ]


@cache
def operands(reg: Sequence[int] = ANY, direct: Sequence[int] = ANY, *, top: bool = True) -> str:
    return either(*operand_forms(reg, direct, top=top))


STORE_AT_TOP = (
    rex(op.REX_W, op.REX_X | op.REX_B) + exactly(op.MOV_TO_RM) + modrm([0], rm=[SP]) + exactly(SIB_OF_RSP)
)
"""mov [rsp], R. It may replace the return address."""


def _vectors(numbers: Iterable[int]) -> list[str]:
    """Match VEX and EVEX instructions, as far as their opcode."""
    found = []
    for page in (1, 2, 3):
        if own := [number & 0xFF for number in numbers if (number >> 8) == page]:
            vex = exactly(op.VEX3) + one_of(range(page, 256, 32)) + "."
            evex = exactly(op.EVEX) + one_of(range(page, 256, 16)) + ".."
            found.append(either(vex, evex, *[exactly(op.VEX2) + "."] * (page == 1)) + one_of(own))
    return found


def _writing(registers: tuple[int, ...]) -> str:
    """Match an instruction, after its prefixes, that writes one of `registers`. Single bytes do not count."""
    to_reg, to_rm = (op.WRITES_REG & _ORDINARY) - op.BYTE_SIZED, op.WRITES_RM - op.BYTE_SIZED
    in_reg = opcodes(*(to_reg & op.WITH_MODRM)) + modrm(reg=registers)
    in_rm = either(
        opcodes(*to_rm) + modrm([DIRECT], rm=registers),
        opcodes(op.ARITHMETIC_IMM, op.ARITHMETIC_IMM8) + modrm([DIRECT], range(op.CMP), registers),
        opcodes(op.UNARY) + modrm([DIRECT], op.NOT_OR_NEG, registers),
        opcodes(*(number for number in to_reg - op.WITH_MODRM if (number & 7) in registers)),
    )
    stores = [STORE_AT_TOP] * (SP in registers)
    return either(f"{rex(lacking=op.REX_R)}?{in_reg}", f"{rex(lacking=op.REX_B)}?{in_rm}", *stores)


@cache
def _ordinary(keeping: tuple[int, ...]) -> tuple[str, str]:
    """Match an instruction that goes on to the next: one with a 16-bit constant, and any other."""
    with_modrm, without = _ORDINARY & op.WITH_MODRM, _ORDINARY - op.WITH_MODRM
    plain, with_byte = with_modrm - op.WITH_BYTE - op.WITH_OPERAND, with_modrm & op.WITH_BYTE
    tests, counts = f"(?={modrm(reg=op.TESTS)})", f"(?={modrm(reg=(op.INC_RM, op.DEC_RM))})"
    groups = opcodes(op.UNARY8, op.UNARY) + f"(?!{modrm(reg=op.TESTS)})", opcodes(op.INDIRECT) + counts
    before_constant = either(
        either(opcodes(*(with_modrm & op.WITH_OPERAND)), opcodes(op.UNARY) + tests) + operands(),
        opcodes(*(without & op.WITH_OPERAND)),
    )
    body = either(
        either(opcodes(*plain), *groups, *_vectors(plain)) + operands(),
        either(opcodes(*with_byte), opcodes(op.UNARY8) + tests, *_vectors(with_byte)) + operands() + ".",
        before_constant + "....",
        opcodes(*(without & op.WITH_BYTE)) + ".",
        opcodes(*(without - op.WITH_BYTE - op.WITH_OPERAND)),
        *_vectors([op.EMMS_OR_VZEROUPPER]),
    )
    prefix, size = one_of(op.PREFIXES), exactly(op.OPERAND_SIZE)
    narrow = f"{prefix}(?:(?<={size})|{prefix}*?{size}){prefix}*{rex(lacking=op.REX_W)}?{before_constant}.."
    wide = rex(op.REX_W) + opcodes(*op.MOV_REG_IMM)
    return narrow, f"{prefix}*(?!{_writing(keeping)})(?:{wide}.{{8}}|(?!{wide}){rex()}?{body})"


def run_of(keeping: tuple[int, ...], *others: str) -> str:
    """Match any number of `others`, and of instructions that go on and write no register in `keeping`.

    What follows in a pattern must be optional, or `re` would go back and try other lengths.
    """
    free = tuple(number for number in ANY if number not in keeping)
    # Most instructions are among these, and trying them first halves the time.
    common = opcodes(*_COMMON) + operands(free, free, top=False)
    with_byte = opcodes(*_COMMON_WITH_BYTE) + operands(direct=free) + "."
    vector = opcodes(*_COMMON_VECTORS) + operands()
    constant = opcodes(*(number for number in op.MOV_REG_IMM if (number & 7) in free)) + "...."
    quick = rex() + either(common, with_byte), *others, common, with_byte, vector, constant
    return either(*quick, *_ordinary(keeping)) + _ANY_NUMBER


@cache
def idle_run() -> re.Pattern[bytes]:
    """Match any number of idle instructions, in any encoding."""

    def forms(numbers: frozenset[int]) -> str:
        return either(*_vectors(numbers), f"{one_of(op.PREFIXES)}{{0,3}}{rex()}?{opcodes(*numbers)}")

    plain, with_byte = forms(_IDLE - op.WITH_BYTE), forms(_IDLE & op.WITH_BYTE)
    return compiled(either(plain + operands(), with_byte + operands() + ".") + _ANY_NUMBER)


def compiled(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode("latin-1"), re.DOTALL)
