"""Registers and stack, in terms of the registers at the place where reading began."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.arch.steps import ADD, LOAD, LOSE, MOVE, SCRATCH, STORE, TARGET, ZERO, Effect
from pyunwind.rule import Method, Rule
from pyunwind.tables.terms import Term, as_value, distance, loaded, shifted

if TYPE_CHECKING:
    from pyunwind.arch import Arch

LONGEST_TERM = 4
UNKNOWN_STACKS = -16
"""Bases from here down stand for values of sp that the code computes, as for alloca."""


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
        return self.memory.get(address, loaded(address) if len(address) < LONGEST_TERM else None)

    def merge(self, other: State, address: int) -> bool:
        """Keep what also holds in `other`, and tell whether anything was lost."""
        registers = {r: term for r, term in self.registers.items() if other.registers.get(r) == term}
        registers.setdefault(self.sp, (UNKNOWN_STACKS - address, 0))
        memory = {slot: term for slot, term in self.memory.items() if other.memory.get(slot) == term}
        changed = registers != self.registers or len(memory) != len(self.memory)
        self.registers, self.memory = registers, memory
        return changed


class SymbolicCaller(NamedTuple):
    """The caller's registers, with its pc under TARGET, in terms of the registers at some address."""

    registers: Mapping[int, Term]

    @classmethod
    def agreed(cls, arch: Arch, callers: Sequence[SymbolicCaller | None]) -> SymbolicCaller | None:
        """Keep what all of them say, if that is enough."""
        known = [caller.registers for caller in callers if caller]
        if not known or len(known) < len(callers):
            return None
        shared = {r: term for r, term in known[0].items() if all(other.get(r) == term for other in known)}
        return cls(shared) if arch.sp in shared and TARGET in shared else None

    def rule(self, arch: Arch) -> Rule:
        cfa = shifted(self.registers[arch.sp], arch.cfa_bias)
        values = {register: as_value(term, cfa) for register, term in self.registers.items()}
        del values[arch.sp]
        return_address = values.pop(TARGET)
        if cfa[0] in arch.frame_registers:
            method = Method.FRAME_RECORD
        else:
            method = Method.LINK_REGISTER if self.registers[TARGET] == (arch.link, 0) else Method.INSTRUCTIONS
        saved = tuple(sorted(values.items()))
        return Rule(as_value(cfa), return_address, saved, method, keeps_others=False)
