"""Registers and stack, in terms of the registers at the place where reading began."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.arch.steps import ADD, LOAD, LOSE, MOVE, SCRATCH, STORE, TARGET, ZERO, Effect
from pyunwind.rule import CFA, Expression, Method, Place, Rule, Value

if TYPE_CHECKING:
    from pyunwind.arch import Arch

Term = tuple[int, ...]
"""(r, a) is r + a; (r, a, b) is *(r + a) + b; and so on."""

LONGEST_TERM = 4
UNKNOWN_STACKS = -16
"""Bases from here down stand for values of sp that the code computes, as for alloca."""

DW_OP_DEREF, DW_OP_CONSTS, DW_OP_PLUS, DW_OP_BREGX = 0x06, 0x11, 0x22, 0x92


def shifted(term: Term, offset: int) -> Term:
    return (term[0], term[1] + offset) if len(term) == 2 else (*term[:-1], term[-1] + offset)


def distance(term: Term | None, origin: Term | None) -> int | None:
    """Return term - origin, if that is a constant."""
    return term[-1] - origin[-1] if term and origin and term[:-1] == origin[:-1] else None


class State:
    """A register that is not in `registers` is unknown. `memory` has the words written since the start."""

    __slots__ = ("memory", "registers", "sp")

    def __init__(self, sp: int, registers: dict[int, Term], memory: dict[Term, Term | None]) -> None:
        self.sp = sp
        self.registers = registers
        self.memory = memory

    @classmethod
    def initial(cls, sp: int, known: Iterable[int]) -> State:
        return cls(sp, {register: (register, 0) for register in (sp, ZERO, *known)}, {})

    def copy(self) -> State:
        return State(self.sp, self.registers.copy(), self.memory.copy())

    def keep(self, registers: Iterable[int]) -> None:
        """Forget the other registers, as a call does."""
        old = self.registers
        self.registers = {r: old[r] for r in (self.sp, ZERO, *registers) if r in old}

    def apply(self, effects: Iterable[Effect], address: int) -> None:
        registers = self.registers
        for operation, register, base, operand in effects:
            term = None if operation == LOSE else registers.get(base)
            if term is None:
                pass
            elif operation == MOVE:
                term = shifted(term, operand)
            elif operation == LOAD:
                term = self.word_at(shifted(term, operand))
            elif operation == STORE:
                self.memory[shifted(term, operand)] = registers.get(register)
            else:
                amount = distance(registers.get(operand), (ZERO, 0))
                term = None if amount is None else shifted(term, amount if operation == ADD else -amount)
            if operation == STORE:
                continue
            if term:
                registers[register] = term
            elif register == self.sp:
                registers[register] = (UNKNOWN_STACKS - address, 0)
            else:
                registers.pop(register, None)
        registers.pop(SCRATCH, None)

    def word_at(self, address: Term) -> Term | None:
        return self.memory.get(address, (*address, 0) if len(address) < LONGEST_TERM else None)

    def merge(self, other: State, address: int) -> bool:
        """Keep what also holds in `other`, and tell whether anything was lost."""
        registers = {r: term for r, term in self.registers.items() if other.registers.get(r) == term}
        registers.setdefault(self.sp, (UNKNOWN_STACKS - address, 0))
        memory = {slot: term for slot, term in self.memory.items() if other.memory.get(slot) == term}
        changed = registers != self.registers or len(memory) != len(self.memory)
        self.registers, self.memory = registers, memory
        return changed


class Caller(NamedTuple):
    """The caller's registers, with its pc under TARGET, in terms of the registers at some address."""

    registers: Mapping[int, Term]

    @classmethod
    def above_return_address(cls, arch: Arch, registers: Mapping[int, Term]) -> Caller:
        """Take a caller's sp to be as low as it can be. That is enough if its frame has a frame pointer."""
        target = registers[TARGET]
        sp = shifted(target[:-1], arch.word_size) if len(target) > 2 else (arch.sp, 0)
        return cls({**registers, arch.sp: sp})

    def rule(self, arch: Arch) -> Rule:
        cfa = shifted(self.registers[arch.sp], arch.cfa_bias)
        values = {register: _value(term, cfa) for register, term in self.registers.items()}
        del values[arch.sp]
        return_address = values.pop(TARGET)
        if cfa[0] in arch.frame_registers:
            method = Method.FRAME_RECORD
        else:
            method = (
                Method.LINK_REGISTER if return_address == Place(arch.link or CFA) else Method.INSTRUCTIONS
            )
        saved = tuple(sorted(values.items()))
        return Rule(_value(cfa, None), return_address, saved, method, keeps_others=False)


def _value(term: Term, cfa: Term | None) -> Value:
    if len(term) == 2:
        return Place(*term)
    if term[-1] == 0 and (offset := distance(term[:-1], cfa)) is not None:
        return Place(CFA, offset, load=True)
    if term[2:] == (0,):
        return Place(term[0], term[1], load=True)
    operations = [(DW_OP_BREGX, term[0], term[1])]
    for offset in term[2:]:
        operations += [(DW_OP_DEREF, 0, 0), (DW_OP_CONSTS, offset, 0), (DW_OP_PLUS, 0, 0)]
    return Expression(tuple(operations))
