"""Writing a rule as call frame information, for a library to step by where it cannot read the source.

That may be a table of another kind, an entry that vetting refused, or the function's instructions.
"""

from __future__ import annotations

from itertools import takewhile
from struct import Struct
from typing import TYPE_CHECKING

from pyunwind.backends.base import Caller
from pyunwind.backends.sandbox.staging import leb128
from pyunwind.binary.elf.frame_index import ABSOLUTE
from pyunwind.rule import CFA, Expression, Place, Rule, Value
from pyunwind.tables import cfi_program as cfi
from pyunwind.tables import expression as op
from pyunwind.tables.cfi import CfiEntry, Cie

if TYPE_CHECKING:
    from pyunwind.backends.base import FrameState
    from pyunwind.backends.sandbox.library import LibraryBackend

STAND_IN = 0xD15C_A4D0
"""For a register that is unknown: none has this value by chance."""

Operations = tuple[tuple[int, int, int], ...]


class Restater:
    """Has one library step by rules. Their entries are vetted and rehearsed like a file's."""

    def __init__(self, backend: LibraryBackend) -> None:
        self._backend, self._arch = backend, backend.arch
        column = self._arch.pc if self._arch.link is None else self._arch.link
        assert column is not None
        self._return_column = column
        interpreter = cfi.Interpreter(self._arch, cfi.Conventions(1, 1, column, False, b""))
        self._cie = Cie(interpreter, ABSOLUTE, Struct(""), augmented=False)
        self._restated = backend.restorable - {self._arch.sp, column}
        self._entries: dict[Rule, CfiEntry | None] = {}

    def step(self, rule: Rule, frame: FrameState) -> Caller | None:
        """Return None if the library finds no caller."""
        arch, saved = self._arch, dict(rule.saved)
        caller = self._step(rule, frame)
        if caller is None:
            return self._step_simplified(rule, frame)
        registers = {
            number: value
            for number, value in caller.registers.items()
            if (number in self._restated if number in saved else rule.keeps_others or number == arch.sp)
        }
        # A library takes sp from the CFA, and the link register's column holds the return address. So a step
        # of its own, with the register in the place of the return address, gets each from a signal's context.
        for number, value in rule.saved:
            is_apart = number == arch.sp or (rule.signal and number == arch.link)
            if is_apart and value and (fetched := self._step(Rule(rule.cfa, value), frame)):
                registers[number] = fetched.return_address
        return Caller(caller.return_address, registers) if arch.sp in registers else None

    def _step_simplified(self, rule: Rule, frame: FrameState) -> Caller | None:
        """Take an operand that the library cannot get out of the expressions, and hand it over in a register.

        libunwind lacks the vector length, and on some targets its DW_OP_deref fails the rehearsal.
        """
        programs = _expressions(rule)
        used = _registers_read(rule)
        if not all(op.is_straight(Expression(program)) for program in programs):
            return None
        spare = min(self._restated - used, default=None)
        operand: Operations
        if lacking := (used - self._backend.restorable - {self._arch.pc}) & frame.registers.keys():
            operand, word = ((op.BREGX, min(lacking), 0),), frame.registers[min(lacking)]
        elif operand := next(filter(None, map(_first_load, programs)), ()):
            loaded = self._step(Rule(Place(self._arch.sp), Expression(operand[:-1], load=True)), frame)
            if loaded is None:
                return None
            word = loaded.return_address
        if not operand or spare is None or (simpler := _substituted(rule, operand, spare)) == rule:
            return None
        caller = self.step(simpler, frame.with_registers(frame.registers | {spare: word}))
        if caller and spare not in dict(rule.saved):
            was_kept = caller.registers.pop(spare, None) is not None
            if was_kept and spare in frame.registers:
                caller.registers[spare] = frame.registers[spare]
        return caller

    def _step(self, rule: Rule, frame: FrameState) -> Caller | None:
        if rule not in self._entries:
            saved = tuple(item for item in rule.saved if item[0] in self._restated)
            program = _program(rule._replace(saved=saved), self._return_column)
            self._entries[rule] = None if program is None else CfiEntry(0, 1, self._cie, program, 0)
        entry = self._entries[rule]
        if entry is None:
            return None
        # On aarch64 libunwind reads the frame pointer at every step, whether or not the rule does.
        unknown = [number for number in self._arch.frame_registers if number not in frame.registers]
        stand_ins = set(unknown) - _registers_read(rule) if unknown else set()
        known = frame.registers | dict.fromkeys(stand_ins, STAND_IN)
        caller = self._backend.step(entry, 0, frame.with_registers(known))
        if caller:
            for number in stand_ins:
                if caller.registers.get(number) == STAND_IN:
                    del caller.registers[number]
        return caller


def _expressions(rule: Rule) -> list[Operations]:
    """Return what computes the CFA, and what locates each of the other values."""
    values = (rule.return_address, *dict(rule.saved).values())
    return [_operations(rule.cfa), *(_operations(value._replace(load=False)) for value in values if value)]


def _registers_read(rule: Rule) -> set[int]:
    return {number for program in _expressions(rule) for opcode, number, _ in program if opcode == op.BREGX}


def _first_load(program: Operations) -> Operations:
    """Return the start of an expression, if that loads the word at a register plus constants."""
    rest = [opcode for opcode, _, _ in program[1:]]
    additions = len(list(takewhile(op.PLUS_UCONST.__eq__, rest)))
    is_load = rest[additions : additions + 1] == [op.DEREF] and program[0][0] == op.BREGX
    return program[: additions + 2] if is_load else ()


def _substituted(rule: Rule, operand: Operations, register: int) -> Rule:
    """Return the rule that reads `register` wherever this one computes `operand`."""

    def replaced(program: Operations) -> Operations:
        for at in range(len(program)):
            if program[at : at + len(operand)] == operand:
                return (*program[:at], (op.BREGX, register, 0), *replaced(program[at + len(operand) :]))
        return program

    def changed(value: Value | None) -> Value | None:
        return (
            value._replace(operations=replaced(value.operations)) if isinstance(value, Expression) else value
        )

    return rule._replace(
        cfa=Expression(replaced(_operations(rule.cfa))),
        return_address=changed(rule.return_address),
        saved=tuple((number, changed(value)) for number, value in rule.saved),
    )


def _program(rule: Rule, return_column: int) -> bytes | None:
    """Return the instructions, for alignment factors of 1. None if an expression branches."""
    cfa, values = rule.cfa, {**dict(rule.saved), return_column: rule.return_address}
    if not all(op.is_straight(value) for value in (cfa, *values.values()) if value):
        return None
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


def _operations(value: Value) -> Operations:
    """A register's expression starts with the CFA on the stack."""
    if isinstance(value, Expression):
        operations = value.operations
    elif value.base == CFA:
        operations = ((op.CONSTANT, value.offset, 0), (op.PLUS, 0, 0))
    else:
        operations = ((op.BREGX, value.base, value.offset),)
    return (*operations, (op.DEREF, 0, 0)) if value.load else operations


def _block(operations: Operations) -> bytes:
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
