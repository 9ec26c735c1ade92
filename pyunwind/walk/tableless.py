"""What to try where unwind tables end."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from pyunwind.rule import Place, Rule

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.module import Module

Chooser = Callable[[Callable[[Place], "int | None"], Callable[[int], bool]], "Rule | None"]


def signal_trampoline(arch: Arch, module: Module, address: int) -> Rule | None:
    return None


def rule_without_table(arch: Arch, module: Module, address: int, exact: bool) -> Rule | None:
    return None


def correct_exidx(arch: Arch, module: Module, address: int, entry_start: int, body_rule: Rule) -> Rule | None:
    return body_rule


def follows_call(arch: Arch, module: Module, address: int) -> bool:
    return True


def is_outermost(arch: Arch, module: Module, address: int) -> bool:
    return False


def jit_rule(arch: Arch, module: Module, address: int, exact: bool) -> Rule | Chooser | None:
    return None
