"""Writing a rule as call frame information, for a library to step by where it cannot read the source.

That may be a table of another kind, an entry that vetting refused, or the function's instructions.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.backends.sandbox.staging import leb128
from pyunwind.rule import CFA, Expression, Place, Rule, Value
from pyunwind.tables import cfi_program as cfi
from pyunwind.tables import expression as op

if TYPE_CHECKING:
    from pyunwind.arch import Arch


def as_program(arch: Arch, rule: Rule, return_column: int) -> bytes | None:
    """Return the instructions, for alignment factors of 1. None if an expression branches."""
    cfa, values = rule.cfa, {**dict(rule.saved), return_column: rule.return_address}
    if not all(op.is_straight(value) for value in (cfa, *values.values()) if value):
        return None
    if (sp := values.pop(arch.sp, None)) is not None:
        # The libraries take sp from the CFA, so that becomes the CFA, and no other rule may use it.
        values = {number: value and _without_cfa(value, cfa) for number, value in values.items()}
        cfa = Expression((*_operations(_without_cfa(sp, cfa)), (op.PLUS_UCONST, arch.cfa_bias, 0)))
    if isinstance(cfa, Place) and not cfa.load:
        program = bytes([cfi.DEF_CFA_SF]) + leb128(cfa.base) + leb128(cfa.offset, signed=True)
    else:
        program = bytes([cfi.DEF_CFA_EXPRESSION]) + _block(_operations(cfa))
    return program + b"".join(_instruction(number, value) for number, value in values.items())


def _instruction(number: int, value: Value | None) -> bytes:
    if value is None:
        opcode, operand = cfi.UNDEFINED, b""
    elif value == Place(number):
        opcode, operand = cfi.SAME_VALUE, b""
    elif isinstance(value, Place) and value.base == CFA and value.load:
        opcode, operand = cfi.OFFSET_EXTENDED_SF, leb128(value.offset, signed=True)
    else:
        opcode = cfi.EXPRESSION if value.load else cfi.VAL_EXPRESSION
        operand = _block(_operations(value._replace(load=False)))
    return bytes([opcode]) + leb128(number) + operand


def _without_cfa(value: Value, cfa: Value) -> Value:
    if isinstance(value, Place) and value.base != CFA:
        return value
    return Expression((*_operations(cfa), *_operations(value._replace(load=False))), value.load)


def _operations(value: Value) -> tuple[tuple[int, int, int], ...]:
    """A register's expression starts with the CFA on the stack."""
    if isinstance(value, Expression):
        operations = value.operations
    elif value.base == CFA:
        operations = ((op.CONSTANT, value.offset, 0), (op.PLUS, 0, 0))
    else:
        operations = ((op.BREGX, value.base, value.offset),)
    return (*operations, (op.DEREF, 0, 0)) if value.load else operations


def _block(operations: tuple[tuple[int, int, int], ...]) -> bytes:
    code = b""
    for opcode, first, second in operations:
        code += bytes([opcode])
        if opcode == op.CONSTANT:
            code += leb128(first, signed=True)
        elif opcode == op.BREGX:
            code += leb128(first) + leb128(second, signed=True)
        elif opcode == op.PLUS_UCONST:
            code += leb128(first)
        elif opcode == op.PICK:
            code += bytes([first])
    return leb128(len(code)) + code
