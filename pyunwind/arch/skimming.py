"""Passing over many instructions at once, without decoding them.

An instruction is quiet if it leaves sp and the frame pointer alone, and may go on to the next one, as a
conditional branch does. Positions count from the start of the code that is skimmed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

IS_LOST, GOES_ON, CALLS, RETURNS, JUMPS, DISPATCHES = range(6)
"""How a leg ends: at an instruction that is not known, after its moves, or with a call, a return, a direct
jump or a computed one."""

Leg = tuple[bytes, int, int, int]
"""Quiet instructions, then some that move the frame, then one that leads elsewhere. Any may be absent.

It is (the moves, how it ends, the position after the moves, the position to which it leads or returns).
"""


class Skimmer(Protocol):
    """Whatever it does not know ends a leg or a search, so that it errs only by giving up."""

    frame_pointer: int

    def has_records(self) -> bool:
        """Whether a look at some places finds frame records to be the rule."""

    def leg(self, start: int) -> Leg: ...

    def jumps(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Yield the end and the target of each direct jump or branch, in the order of addresses."""

    def follows_call(self, position: int) -> bool: ...

    def body_before(self, position: int) -> int | None:
        """Return the end of the nearest earlier bytes that would point the frame pointer at the stack."""

    def is_body(self, position: int) -> bool:
        """Whether those bytes end a prologue that has saved the frame pointer beside the return address."""

    def next_change(self, start: int) -> int:
        """Return the next instruction, in the order of addresses, that may save or set the frame pointer."""

    def exit_after(self, position: int) -> int | None:
        """If the frame record is popped here, and nothing else, return the instruction that then leaves."""
