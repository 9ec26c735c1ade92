"""Regular expressions for x86-64 instructions, made from the decoder's tables.

`re` passes over an instruction ten times as fast as the decoder looks one up.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby

from pyunwind.arch.x86.decoder import BYTE_SIZED, CMP, TRAPS, WRITES_REG, WRITES_RM
from pyunwind.arch.x86.encoding import ARITHMETIC, PREFIXES, WITH_BYTE, WITH_MODRM, WITH_OPERAND

SP, BP = 4, 5
"""As they are encoded. With a REX bit, the same numbers are r12 and r13."""
SIB_OF_RSP = 0x24
ANY = range(8)
REX = r"[\x40-\x4f]"

_FLOW = {*range(0x70, 0x80), *range(0xE0, 0xE4), *range(0x180, 0x190), 0xC2, 0xC3, 0xE8, 0xE9, 0xEB}
_STACK = {*range(0x50, 0x60), 0x68, 0x6A, 0x8F, 0x9C, 0x9D, 0xC9, 0x1A0, 0x1A1, 0x1A8, 0x1A9}
_ONLY_32_BIT = {0x06, 0x07, 0x0E, 0x16, 0x17, 0x1E, 0x1F, 0x27, 0x2F, 0x37, 0x3F, 0x82, *range(0xD4, 0xD7)}
_SYSTEM_CALLS = {0xCD, 0x105, 0x134}
"""After one, a new thread has another stack."""
_ESCAPES = {0x0F, 0x62, 0xC4, 0xC5, 0x138, 0x13A, *PREFIXES, *range(0x40, 0x50)}
_IRREGULAR = {0xF6, 0xF7, 0xFF, *range(0xA0, 0xA4)}
"""ModRM tells what the first three do, and how long they are. The others hold a whole address."""
_ORDINARY = {*range(0x400)}.difference(
    TRAPS, _FLOW, _STACK, _ONLY_32_BIT, _SYSTEM_CALLS, _ESCAPES, _IRREGULAR
)
_COMMON = {0x01, 0x03, 0x09, 0x21, 0x29, 0x31, 0x39, 0x3B, 0x63, 0x84, 0x85, 0x88, 0x89, 0x8B, 0x8D}
_COMMON_WITH_BYTE = {0x80, 0x83, 0xC1, 0xC6}
_COMMON_AFTER_0F = {0x10, 0x11, 0x1F, 0x28, 0x29, 0x57}


def one_of(values: Iterable[int]) -> str:
    """Match one of these bytes."""
    runs = groupby(enumerate(sorted(values)), lambda pair: pair[1] - pair[0])
    ranges = ([re.escape(chr(value)) for _, value in run] for _, run in runs)
    return "[" + "".join(f"{run[0]}-{run[-1]}" if run[1:] else run[0] for run in ranges) + "]"


def either(*patterns: str) -> str:
    return f"(?:{'|'.join(patterns)})"


def _fields(mod: Iterable[int], reg: Iterable[int], rm: Iterable[int]) -> list[int]:
    return [top << 6 | middle << 3 | low for top in mod for middle in reg for low in rm]


def modrm(mod: Iterable[int] = range(4), reg: Iterable[int] = ANY, rm: Iterable[int] = ANY) -> str:
    """Match the ModRM bytes with these fields."""
    return one_of(_fields(mod, reg, rm))


def operand_forms(reg: Sequence[int] = ANY, direct: Sequence[int] = ANY, *, top: bool = True) -> list[str]:
    """List the forms of ModRM with its SIB byte and displacement. Each has one length.

    `direct` is what rm may be where it is a register, and `top` whether [rsp] is among them.
    """
    plain, with_sib = (0, 1, 2, 3, 6, 7), [4]
    # SIB has its base where ModRM has rm. With mod 0, number 5 stands for a displacement in either.
    sib_with_base = set(_fields(range(4), ANY, (*plain, 4))) - (set() if top else {SIB_OF_RSP})
    return [
        modrm([1], reg, (*plain, 5)) + ".",
        one_of(_fields([3], reg, direct) + _fields([0], reg, plain)),
        one_of(_fields([0, 2], reg, [5]) + _fields([2], reg, plain)) + "....",
        modrm([1], reg, with_sib) + "..",
        modrm([0], reg, with_sib) + one_of(sib_with_base),
        modrm([2], reg, with_sib) + ".....",
        modrm([0], reg, with_sib) + modrm(rm=[5]) + "....",
    ]


@cache
def operands(reg: Sequence[int] = ANY, direct: Sequence[int] = ANY, *, top: bool = True) -> str:
    return either(*operand_forms(reg, direct, top=top))


STORE_AT_TOP = rf"[\x48\x4c]\x89{modrm([0], rm=[4])}{one_of([SIB_OF_RSP])}"
"""mov [rsp], R. It may replace the return address."""


def _opcodes(opcodes: set[int]) -> str:
    pages = [[opcode & 0xFF for opcode in opcodes if opcode >> 8 == page] for page in range(4)]
    escapes = "", r"\x0f", r"\x0f\x38", r"\x0f\x3a"
    return either(*(escape + one_of(page) for escape, page in zip(escapes, pages, strict=True) if page))


def _vectors(opcodes: set[int]) -> list[str]:
    """Match VEX and EVEX instructions, as far as their opcode."""
    found = []
    for page in (1, 2, 3):
        if own := [opcode & 0xFF for opcode in opcodes if opcode >> 8 == page]:
            vex, evex = one_of(range(page, 256, 32)), one_of(range(page, 256, 16))
            found.append(either(rf"\xc4{vex}.", rf"\x62{evex}..", *[r"\xc5."] * (page == 1)) + one_of(own))
    return found


def _writing(registers: tuple[int, ...]) -> str:
    """Match an instruction, after its prefixes, that writes one of `registers`. Single bytes do not count."""
    changing = {first + form for first in ARITHMETIC if first >> 3 != CMP for form in (1, 3)}
    to_reg = WRITES_REG - BYTE_SIZED | {opcode for opcode in changing if opcode & 2}
    to_rm = WRITES_RM - BYTE_SIZED | changing - to_reg
    in_opcode = {first + number for first in (0x90, 0xB8, 0x1C8) for number in registers}
    in_rm = either(
        _opcodes(to_rm) + modrm([3], rm=registers),
        r"[\x81\x83]" + modrm([3], range(CMP), registers),
        _opcodes(in_opcode),
    )
    without_r, without_b = r"[\x40-\x43\x48-\x4b]?", one_of(range(0x40, 0x50, 2)) + "?"
    in_reg = _opcodes(to_reg) + modrm(reg=registers)
    return either(without_r + in_reg, without_b + in_rm, *[STORE_AT_TOP] * (SP in registers))


@cache
def _ordinary(keeping: tuple[int, ...]) -> tuple[str, str]:
    """Match an instruction that goes on to the next: with a 16-bit constant, and any other."""
    with_modrm, without = _ORDINARY & WITH_MODRM, _ORDINARY - WITH_MODRM
    plain, with_byte = with_modrm - WITH_BYTE - WITH_OPERAND, with_modrm & WITH_BYTE
    low, high = f"(?={modrm(reg=(0, 1))})", f"(?={modrm(reg=range(2, 8))})"
    prefix, any_operands = one_of(PREFIXES), operands()
    before_constant = either(
        either(_opcodes(with_modrm & WITH_OPERAND), r"\xf7" + low) + any_operands,
        _opcodes(without & WITH_OPERAND),
    )
    body = either(
        either(_opcodes(plain), r"[\xf6\xf7]" + high, r"\xff" + low, *_vectors(plain)) + any_operands,
        either(_opcodes(with_byte), r"\xf6" + low, *_vectors(with_byte)) + any_operands + ".",
        before_constant + "....",
        _opcodes(without & WITH_BYTE) + ".",
        _opcodes(without - WITH_BYTE - WITH_OPERAND),
        r"\xc5.\x77",  # vzeroupper
    )
    narrow = rf"{prefix}(?:(?<=\x66)|\x66){prefix}*[\x40-\x47]?{before_constant}.."
    movabs = r"[\x48-\x4f][\xb8-\xbf]........"
    return narrow, f"{prefix}*(?!{_writing(keeping)})(?:{movabs}|{REX}?{body})"


def run_of(keeping: tuple[int, ...], *others: str) -> str:
    """Match any number of `others`, and of instructions that go on and write no register in `keeping`.

    What follows in a pattern must be optional, or `re` would go back and try other lengths.
    """
    free = tuple(number for number in ANY if number not in keeping)
    # Nine in ten instructions are among these, which are matched three times as fast.
    common = one_of(_COMMON) + operands(free, free, top=False)
    with_byte = one_of(_COMMON_WITH_BYTE) + operands(direct=free) + "."
    vector = r"\x0f" + one_of(_COMMON_AFTER_0F) + operands()
    constant = one_of(0xB8 + number for number in free) + "...."
    quick = REX + either(common, with_byte), *others, common, with_byte, vector, constant
    return either(*quick, *_ordinary(keeping)) + "*"


def compiled(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode("latin-1"), re.DOTALL)
