"""Which calls are made while the frame pointer points at their function's own frame record.

A prologue before a call shows little, for the function may have ended in between. But if the code goes on
from that prologue to an epilogue beyond the call, and nothing on the way saves or sets the frame pointer,
then they belong together, and so does all between them. A function makes its calls with its frame built.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyunwind.arch.skimming import Skimmer


class _Function:
    """It is swept no further than the questions need. No answer depends on earlier ones."""

    __slots__ = ("_body", "_known", "_next", "_skimmer", "exits")

    def __init__(self, skimmer: Skimmer, body: int) -> None:
        self._skimmer, self._body = skimmer, body
        self._known = -1
        """The furthest position that is known to be the function's."""
        self._next = body if skimmer.is_body(body) else None
        self.exits: list[int] = []
        """The last instruction of each epilogue."""

    def holds(self, position: int) -> bool:
        skimmer = self._skimmer
        while position > self._known and (start := self._next) is not None:
            change = skimmer.next_change(start)
            if (leaving := skimmer.exit_after(change)) is not None:
                self._known = self._next = leaving
                self.exits.append(leaving)
                continue
            # Unlikely blocks lie after the last epilogue, and show whose they are by jumping back.
            self._next = None
            for end, target in skimmer.jumps(start, change) if self.exits else ():
                if self._body <= target <= self._known:
                    self._known = end - 1
        return position <= self._known


class FrameRecords:
    def __init__(self, skimmer: Skimmer) -> None:
        self._skimmer = skimmer
        self._functions: dict[int, _Function] = {}

    def _around(self, position: int) -> _Function | None:
        body = self._skimmer.body_before(position)
        if body is None:
            return None
        function = self._functions.get(body)
        if function is None:
            function = self._functions[body] = _Function(self._skimmer, body)
        return function if function.holds(position) else None

    def has_record(self, position: int) -> bool:
        """Whether the call that returns to `position` is made with a frame record."""
        return self._around(position) is not None

    def is_exit(self, position: int) -> bool:
        """Whether the instruction there ends an epilogue, so that a computed jump is a tail call."""
        function = self._around(position)
        return function is not None and position in function.exits
