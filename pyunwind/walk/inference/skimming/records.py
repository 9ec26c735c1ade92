"""Which calls are made while the frame pointer points at their function's own frame record.

A prologue before a call shows little, for the function may have ended in between. But if the code goes on
from that prologue to an epilogue beyond the call, and nothing on the way saves or sets the frame pointer,
then they belong together, and so does all between them. A function makes its calls with its frame built.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyunwind.arch.skimming import Skimmer

NOWHERE = -1


class FrameRecords:
    """A function is swept no further than the questions need. No answer depends on earlier ones."""

    def __init__(self, skimmer: Skimmer) -> None:
        self._skimmer = skimmer
        self._known: dict[int, int] = {}
        """By the start of a body: the furthest position that is known to be the function's."""
        self._swept: set[int] = set()
        """The bodies of which no more can be known."""
        self._exits: set[int] = set()
        """The last instruction of each epilogue that was met."""

    def is_inside(self, position: int) -> bool:
        """Whether a position is in a function that makes a frame record, and after its prologue."""
        body = self._skimmer.body_before(position)
        if body is None:
            return False
        known = self._known.get(body, NOWHERE)
        if position > known and body not in self._swept:
            known = self._known[body] = self._sweep(body, known, position)
        return position <= known

    def is_exit(self, position: int) -> bool:
        """Whether the instruction there ends an epilogue, so that a computed jump is a tail call."""
        return self.is_inside(position) and position in self._exits

    def _sweep(self, body: int, known: int, position: int) -> int:
        skimmer, start = self._skimmer, max(body, known)
        if known != NOWHERE or skimmer.is_body(body):
            while (leaving := skimmer.exit_after(change := skimmer.next_change(start))) is not None:
                self._exits.add(start := leaving)
                if position <= leaving:
                    return leaving
                known = leaving
            # Unlikely blocks lie after the last epilogue, and show whose they are by jumping back.
            for end, target in skimmer.jumps(start, change) if known != NOWHERE else ():
                if body <= target <= known:
                    known = end - 1
        self._swept.add(body)
        return known
