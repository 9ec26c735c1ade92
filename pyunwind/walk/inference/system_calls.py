"""Samples taken while the kernel serves a system call. Their pc is the address after its instruction."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.rule import Place, Rule

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.elf.file import Elf


def follows_system_call(arch: Arch, elf: Elf, pc: int) -> bool:
    codes = map(bytes.fromhex, arch.system_calls)
    return any(elf.read(pc - len(code), len(code)) == code for code in codes)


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
