"""The states that a frame of generated code goes through, each with its rule."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from pyunwind.columnar.arrays import Numbering
from pyunwind.rule import CFA, Method, Place, Rule

if TYPE_CHECKING:
    from pyunwind.arch import Arch

UNDECIDED = 0
"""As a phase: the evidence fits several."""
ENTERED = 1
"""Before the frame record is pushed, and after it is popped."""
PUSHED = 2
"""The record is on top of the stack."""
PADDED = 3
"""The same, but with padding in the place of the frame pointer."""
BODY = 4
"""The frame pointer points to the function's own record."""


class Phases:
    """Numbers the rules of one architecture, so that a choice among them is an array of integers."""

    def __init__(self, arch: Arch) -> None:
        assert arch.jit_frame_pointer is not None
        self._sp, self._word = sp, word = arch.sp, arch.word_size
        on_stack = Place(CFA, -word, load=True)
        saved = ((arch.jit_frame_pointer, Place(CFA, -2 * word, load=True)),)
        if arch.pushes_return_address or arch.link is None:
            entered = Rule(Place(sp, word), on_stack, method=Method.STUB)
        else:
            entered = Rule(Place(sp), Place(arch.link), method=Method.LINK_REGISTER)
        padded = Rule(Place(sp, 2 * word), on_stack, method=Method.STUB)
        record = Place(arch.jit_frame_pointer, 2 * word)
        body = Rule(record, on_stack, saved, Method.FRAME_RECORD, keeps_others=False)
        self._numbers = Numbering(None, entered, padded._replace(saved=saved), padded, body)

    def __getitem__(self, phase: int) -> Rule | None:
        rule: Rule | None = self._numbers.items_seen[phase]
        return rule

    def of(self, rule: Rule | None) -> int:
        return self._numbers[rule]

    def deeper(self, phase: int, slot: int) -> int:
        """Return the phase that is like PUSHED or PADDED, with the return address `slot` words above sp."""
        rule = self[phase]
        return self.of(rule and rule._replace(cfa=Place(self._sp, self._word * (slot + 1))))

    def popped_into(self, register: int) -> int:
        """Return the phase in which the frame is gone, and a register has the return address."""
        return self.of(Rule(Place(self._sp), Place(register), method=Method.STUB))


phases_of = cache(Phases)
