"""A user's own ops table, made to keep the promises that the drivers rely on."""

from __future__ import annotations

from operator import index
from typing import TYPE_CHECKING

from pyunwind.backends.base import Backend, Caller, FrameState
from pyunwind.backends.python import apply
from pyunwind.errors import BackendError

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.rule import Rule
    from pyunwind.tables.entry import Entry


class CustomBackend(Backend):
    """Either of `rule` and `step` is enough for the user to write. An object stays theirs to close."""

    def __init__(self, choice: Backend | type[Backend], arch: Arch) -> None:
        super().__init__(arch)
        self._is_ours_to_close = not isinstance(choice, Backend)
        self._table = table = choice if isinstance(choice, Backend) else choice(arch)
        self.name, self.library = table.name, table.library
        if getattr(table, "arch", arch) is not arch:
            raise BackendError(
                f"the backend {self.name} is for {table.arch}, but there is {arch} code to unwind; "
                "pass its class, to have one made for each architecture"
            )
        self.tells_rules = table.tells_rules and type(table).rule is not Backend.rule
        self._steps = type(table).step is not Backend.step

    def rule(self, entry: Entry, address: int) -> Rule | None:
        rule = self._table.rule(entry, address)
        return rule and rule._replace(saved=tuple(rule.saved), method=entry.method, backend=self.name)

    def step(self, entry: Entry, address: int, frame: FrameState) -> Caller | None:
        if not self._steps:
            rule = self.rule(entry, address)
            return rule and apply(rule, frame)
        # A copy, so that a step which changes the registers in place leaves this frame's as they were.
        caller = self._table.step(entry, address, frame.with_registers(frame.registers.copy()))
        if caller is None:
            return None
        (return_address, registers), mask = caller, self.arch.word_mask
        if return_address and self.arch.sp not in registers:
            raise BackendError(f"the backend {self.name} found a caller without sp (register {self.arch.sp})")
        return Caller(
            index(return_address) & mask, {n: index(value) & mask for n, value in registers.items()}
        )

    def close(self) -> None:
        if self._is_ours_to_close:
            self._is_ours_to_close = False
            self._table.close()
