"""What follows the calls in a stretch of x86 code, found without decoding it.

After a call that never returns comes padding, another function, or a block that is jumped to. Bytes that
only look like a branch add a few false targets, which cost an answer but never make one up.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pyunwind.arrays import word_view

if TYPE_CHECKING:
    from pyunwind.arrays import Flags, Ints

CALLED, JUMPED, NEAR = 1, 2, 4
PADDING = (
    *(b"\x90", b"\x66\x90", b"\x0f\x1f", b"\x66\x0f\x1f", b"\x66\x2e", b"\x66\x66", b"\xcc", b"\x0f\x0b"),
    # Assemblers for the 386 fill with instructions that move esi to itself.
    *(
        b"\x8d\x76\x00",
        b"\x8d\x74\x26\x00",
        b"\x8d\xb6\x00\x00",
        b"\x8d\xb4\x26\x00",
        b"\x2e\x8d",
        b"\x89\xf6",
    ),
)


class Sequels(NamedTuple):
    calls: int
    plain: int
    functions: int


class CallSites:
    """Positions count from the start of `code`."""

    def __init__(self, code: memoryview, pushes_arguments: bool) -> None:
        data = np.frombuffer(bytes(code) + bytes(16), np.uint8)
        self._words = word_view(data.data, "i4", "little")
        self._marks = np.zeros(len(data), np.uint8)
        first, second = data[: len(code)], data[1 : len(code) + 1]
        short = ((first >> 4 == 7) | (first == 0xEB)).nonzero()[0]
        self._mark(short + 2 + second[short].view(np.int8), NEAR)
        self._mark(self._targets((first == 0xE9).nonzero()[0] + 5), JUMPED)
        self._mark(self._targets(((first == 0x0F) & (second >> 4 == 8)).nonzero()[0] + 6), JUMPED)
        ends = (first == 0xE8).nonzero()[0] + 5
        callees = self._targets(ends)
        self._mark(callees[callees != ends], CALLED)
        # A short jump stays in its function, whose frame then has one size unless arguments are pushed.
        self._doubtful = np.array([m not in (0, *([] if pushes_arguments else [NEAR])) for m in range(8)])
        self.sequels = cache(self._sequels)
        order = callees.argsort()
        self._callees = callees[order]
        self._ends = ends[order]

    def _targets(self, ends: Ints) -> Ints:
        targets: Ints = ends + self._words[ends - 4]
        return targets

    def _mark(self, targets: Ints, mark: int) -> None:
        self._marks[targets[(targets >= 0) & (targets < len(self._marks))]] |= mark

    def is_called(self, position: int) -> bool:
        return bool(self._marks[position] & CALLED)

    def is_plain(self, positions: Any) -> Flags:
        """Whether there is code that only the call before it leads to."""
        words = self._words[positions].astype(np.int64)[..., None]
        plain: Flags = ~(self._doubtful[self._marks[positions]] | (words & _MASKS == _FILLS).any(-1))
        return plain

    def _sequels(self, callee: int) -> Sequels:
        """Count what follows the calls of a function."""
        first, last = self._callees.searchsorted([callee, callee + 1]).tolist()
        ends = self._ends[first:last]
        return Sequels(len(ends), int(self.is_plain(ends).sum()), int((self._marks[ends] & CALLED).sum()))


_FILLS = np.array([int.from_bytes(fill, "little") for fill in PADDING])
_MASKS = np.array([(1 << 8 * len(fill)) - 1 for fill in PADDING])
