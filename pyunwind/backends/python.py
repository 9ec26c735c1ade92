"""The unwinder that needs no native library."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.backends.base import Backend, Caller, FrameState
from pyunwind.rule import Rule, StackEnds
from pyunwind.tables.expression import evaluate, locate

if TYPE_CHECKING:
    from pyunwind.tables.entry import Entry


class PythonBackend(Backend):
    name = "python"

    def rule(self, entry: Entry, address: int) -> Rule:
        return entry.rule(address)

    def step(self, entry: Entry, address: int, frame: FrameState) -> Caller:
        return apply(entry.rule(address), frame)


def apply(rule: Rule, frame: FrameState) -> Caller:
    """Step a frame by a rule. Raises StackEnds if the CFA or the return address cannot be had."""
    if rule.return_address is None:
        return Caller(0, {})
    arch = frame.arch
    mask, word_size = arch.word_mask, arch.word_size
    cfa = evaluate(rule.cfa, frame)
    return_address = locate(rule.return_address, frame, cfa)
    if rule.return_address.load:
        if arch.link in frame.registers and frame.was_popped(return_address):
            return_address = frame.registers[arch.link]
        else:
            return_address = frame.load(return_address, word_size)
    registers = frame.registers.copy() if rule.keeps_others else {}
    registers.pop(arch.sp, None)
    for number, value in rule.saved:
        registers.pop(number, None)
        if value is None:
            continue
        try:
            result = locate(value, frame, cfa)
            if value.load:
                result = frame.register(number) if frame.was_popped(result) else frame.load(result, word_size)
            registers[number] = result & mask
        except StackEnds:
            if number == arch.sp:
                raise
    registers.setdefault(arch.sp, (cfa - arch.cfa_bias) & mask)
    return Caller(return_address & mask, registers)
