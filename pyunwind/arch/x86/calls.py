"""What follows the calls in a stretch of x86 code, found without decoding it.

After a call that never returns comes padding, another function, or a block that is jumped to. Bytes that
only look like a branch add a few false targets, which cost an answer but never make one up.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.arch.steps import Sequels
from pyunwind.arch.x86 import opcodes as op
from pyunwind.columnar.arrays import word_view

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints

CALLED, JUMPED = 1, 2
PADDING = (
    # How the forms of nop begin; int3; ud2.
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


class X86CallSites:
    """Positions count from the start of `code`. It keeps two bits for each: a browser has 250 MB of code."""

    def __init__(self, code: memoryview, pushes_arguments: bool) -> None:
        data = np.frombuffer(bytes(code) + bytes(16), np.uint8)
        words, marks = word_view(data.data, "i4", "little"), np.zeros(len(data), np.uint8)

        def mark(targets: Ints, how: int) -> None:
            marks[targets[(targets >= 0) & (targets < len(marks))]] |= how

        first, second = data[: len(code)], data[1 : len(code) + 1]
        # A short jump stays in its function, whose frame then has one size unless arguments are pushed.
        if pushes_arguments:
            short = (((first & 0xF0) == min(op.JCC8)) | (first == op.JMP8)).nonzero()[0]
            mark(short + 2 + second[short].view(np.int8), JUMPED)
        for ends in (
            (first == op.JMP).nonzero()[0] + 5,
            ((first == op.ESCAPE) & ((second & 0xF0) == (min(op.JCC) & 0xFF))).nonzero()[0] + 6,
        ):
            mark(ends + words[ends - 4], JUMPED)
        ends = (first == op.CALL).nonzero()[0] + 5
        callees = ends + words[ends - 4]
        mark(callees[callees != ends], CALLED)
        self._called, self._entered = np.packbits(marks & CALLED), np.packbits(marks)
        self._code = code
        self.sequels = cache(self._sequels)
        order = callees.argsort()
        self._callees = callees[order]
        self._ends = ends[order].astype(np.int32)

    def is_called(self, position: int) -> bool:
        return bool(self._called[position >> 3] & (0x80 >> (position & 7)))

    def is_plain(self, position: int) -> bool:
        """Whether there is code that only the call before it leads to."""
        is_entered = self._entered[position >> 3] & (0x80 >> (position & 7))
        return not (
            is_entered or bytes(self._code[position : position + 4]).ljust(4, b"\0").startswith(PADDING)
        )

    def _sequels(self, callee: int) -> Sequels:
        """Count what follows the calls of a function."""
        first, last = self._callees.searchsorted([callee, callee + 1]).tolist()
        ends = self._ends[first:last].tolist()
        return Sequels(len(ends), sum(map(self.is_plain, ends)), sum(map(self.is_called, ends)))
