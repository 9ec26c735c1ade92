"""Samples taken while the kernel serves a system call. Their pc is the address after its instruction."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.rule import Place, Rule

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.backends.base import FrameState
    from pyunwind.binary.elf.file import Elf
    from pyunwind.binary.mappings import Mappings
    from pyunwind.columnar.arrays import Flags, Ints


class AfterTrampoline(NamedTuple):
    """The way out of the address after a signal trampoline, where other code may begin."""

    pending: tuple[int, int]
    """See `SignalTrampoline`. The kernel replaces that register before it replaces sp."""
    in_sigreturn: Rule
    otherwise: Rule | None

    def rule_for(self, pc: int, frame: FrameState, mappings: Mappings) -> Rule | None:
        register, value = self.pending
        if register not in frame.registers:
            return None
        is_pending = frame.registers[register] == value & frame.arch.word_mask
        return self.in_sigreturn if is_pending else self.otherwise


@cache
def system_call_codes(arch: Arch) -> list[bytes]:
    return list(map(bytes.fromhex, arch.system_calls))


def follows_system_call(arch: Arch, elf: Elf, pc: int) -> bool:
    return any(elf.read(pc - len(code), len(code)) == code for code in system_call_codes(arch))


def follow_system_calls(arch: Arch, elf: Elf, offsets: Ints) -> Flags:
    """Like `follows_system_call`, for many offsets in the file."""
    data, found = np.frombuffer(elf.data, np.uint8), np.zeros(len(offsets), np.bool_)
    for code in system_call_codes(arch):
        before = data.take(offsets[:, None] + np.arange(-len(code), 0), mode="clip")
        found |= (before == list(code)).all(axis=1)
    return found


def without_stale_registers(arch: Arch, elf: Elf, pc: int, rule: Rule) -> Rule | None:
    """Return `rule` itself, unless a sample here may have registers that are left from an earlier one.

    Then return a rule that gives up all that depends on them, or None if the frame itself does.
    """
    stale = arch.unsaved_in_system_calls
    if not stale or not follows_system_call(arch, elf, pc):
        return rule
    values = {register: Place(register) for register in stale if rule.keeps_others} | dict(rule.saved)
    if not all(isinstance(value, Place) and value.base not in stale for value in rule[:2]):
        return None
    kept = {r: v if isinstance(v, Place) and v.base not in stale else None for r, v in values.items()}
    return rule._replace(saved=tuple(sorted(kept.items())))
