"""Which call frame information is safe to show to a native library.

The Python interpreter has already accepted the whole program, so every instruction is known and whole.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.rule import CFA, Expression, Place, Value
from pyunwind.tables import expression as op
from pyunwind.tables.cfi_program import REMEMBER_STATE

if TYPE_CHECKING:
    from collections.abc import Container, Set

    from pyunwind.tables.cfi import CfiEntry
    from pyunwind.tables.cfi_program import Row

MAX_PROGRAM_SIZE = 1 << 15
"""The libraries run a program from its start for each row, libunwind with a callback per byte."""
MAX_REMEMBERED_STATES = 512
"""libdw copies all registers for each."""
MAX_FUNCTION_SIZE = 1 << 24
"""Far below where a 32-bit location wraps, and the library would take another row than we vetted."""
MAX_OPERATIONS = 32
PC_BITS = 0xF
"""The bits of the pc that a made-up address shares with the real one."""

_LINEAR = {op.CONSTANT, op.DEREF, op.PLUS, op.PLUS_UCONST, op.MINUS, op.NEG, op.NOP}
_SHUFFLES = {op.DUP, op.DROP, op.OVER, op.PICK, op.SWAP, op.ROT}
_AFTER_CONSTANT = {op.AND: range(-4096, 0), op.MUL: range(1, 4096)}
"""Realigning the stack, and scaling by a vector length."""


def is_plain_program(entry: CfiEntry, lacking: Set[int]) -> bool:
    """Whether a library that lacks some opcodes can run the program elsewhere, in little time and memory."""
    interpreter, rows = entry.cie.interpreter, entry.rows()
    program = interpreter.conventions.initial_instructions + entry.program
    # An operand may look like such an opcode, but that counts only once the opcode has really been met.
    met = lacking & interpreter.opcodes
    return (
        rows.relative
        and (not met or met.isdisjoint(program))
        and len(program) <= MAX_PROGRAM_SIZE
        and program.count(REMEMBER_STATE) <= MAX_REMEMBERED_STATES
        and max(entry.end - entry.start, rows.ends[-1] if rows.ends else 0) <= MAX_FUNCTION_SIZE
    )


def is_plain_row(row: Row, registers: Container[int]) -> bool:
    """Whether a library that has `registers` can evaluate the row, and one rehearsal shows how it does.

    That leaves out branches (a hang), division (a trap), sized loads and other registers (crashes), and
    whatever depends on a value's sign or width.
    """
    arch, cfa = row.owner.arch, row.rule.cfa
    if isinstance(cfa, Expression):
        cfa = _without_plt_test(cfa, arch.pc)
    # libdw computes the CFA only for the rules that use it, and would not notice that it is unknown.
    sp = dict(row.rule.saved).get(arch.sp)
    if isinstance(sp, Place) and sp.base != CFA and not sp.load and cfa[0] != arch.sp:
        return False
    return _is_plain(cfa, registers) and all(_is_plain(value, registers) for _, value in row.saved if value)


def _is_plain(value: Value, registers: Container[int]) -> bool:
    if isinstance(value, Place):
        return value.base == CFA or value.base in registers
    constant = 0
    for opcode, operand, _ in value.operations:
        if not (
            opcode in _LINEAR
            or opcode in _SHUFFLES
            or (opcode == op.BREGX and operand in registers)
            or constant in _AFTER_CONSTANT.get(opcode, ())
        ):
            return False
        constant = operand if opcode == op.CONSTANT else 0
    return len(value.operations) <= MAX_OPERATIONS


def _without_plt_test(cfa: Expression, pc: int | None) -> Expression:
    """A lazy PLT has CFA = sp + offset + (((pc & 15) >= where its push ends) << 2 or 3)."""
    match cfa.operations:
        case (
            base,
            (op.BREGX, register, 0),
            (op.CONSTANT, mask, _),
            (op.AND, _, _),
            (op.CONSTANT, push_end, _),
            (op.GE, _, _),
            (op.CONSTANT, 2 | 3, _),
            (op.SHL, _, _),
            (op.PLUS, _, _),
        ) if register == pc and mask == PC_BITS and 0 <= push_end <= PC_BITS:
            return Expression((base,))
    return cfa
