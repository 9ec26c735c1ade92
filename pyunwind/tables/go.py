"""Unwinding Go code by the frame sizes that its runtime keeps for the garbage collector."""

from __future__ import annotations

from bisect import bisect_right
from functools import lru_cache
from typing import TYPE_CHECKING

from pyunwind.binary.elf.gopclntab import TOP_FRAME, WRITES_SP, GoFunctions
from pyunwind.errors import FormatError
from pyunwind.rule import CFA, Method, Place, Rule, StackEnds, Stop
from pyunwind.tables.entry import Entry
from pyunwind.tables.rows import LARGEST_FUNCTION, FunctionRows

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.columnar.arrays import Ints

_NO_SIZE = -1
_SIGNAL_HANDLER = 1 << 8
"""A flag of ours. Go calls its handler a top frame, but it has interrupted code on another stack."""


@lru_cache(1024)
def _rule(arch: Arch, frame_size: int) -> Rule:
    """Go saves no register for its caller, and keeps the link register at the bottom of a frame."""
    if arch.pushes_return_address:
        cfa, return_address = frame_size + arch.word_size, Place(CFA, -arch.word_size, load=True)
    else:
        assert arch.link is not None
        cfa = frame_size + arch.cfa_bias
        return_address = Place(CFA, -cfa, load=True) if frame_size else Place(arch.link)
    return Rule(Place(arch.sp, cfa), return_address, method=Method.GO_TABLE, keeps_others=False)


class GoEntry(Entry):
    __slots__ = ("_arch", "_ends", "_flags", "_sizes")
    method = Method.GO_TABLE

    def __init__(self, arch: Arch, functions: GoFunctions, index: int) -> None:
        self.start, self.end = int(functions.starts[index]), int(functions.ends[index])
        self._arch = arch
        function = functions.function(index)
        is_handler = function.flags & TOP_FRAME and "sigtramp" in functions.name_at(function.name)
        self._flags = _SIGNAL_HANDLER if is_handler else function.flags
        self._ends, self._sizes = functions.values(index, function.frame_sizes)

    def rows(self) -> FunctionRows:
        """A row is the function's flags and a frame size."""
        sizes = [*self._sizes, _NO_SIZE]
        return [end - self.start for end in self._ends], [(self._flags, size) for size in sizes]

    def rule(self, address: int) -> Rule:
        if self._flags & _SIGNAL_HANDLER:
            raise StackEnds(Stop.SIGNAL_STACK)
        if self._flags & TOP_FRAME:
            return Rule(Place(self._arch.sp), None, method=self.method)
        if self._flags & WRITES_SP:  # It switches stacks, and its caller's is not in the dump.
            raise StackEnds(Stop.STACK_SWITCH)
        row = bisect_right(self._ends, address)
        if row == len(self._sizes) or self._sizes[row] < 0:
            raise FormatError("a Go function has no frame size at an address")
        return _rule(self._arch, self._sizes[row])


class GoTable:
    def __init__(self, arch: Arch, functions: GoFunctions) -> None:
        self._arch = arch
        self._functions = functions
        self._entries: dict[int, GoEntry] = {}
        self.starts = functions.starts

    def find(self, address: int) -> GoEntry | None:
        return None if (index := self._functions.find(address)) is None else self._entry(index)

    def decode(self, functions: Ints) -> tuple[Ints, list[FunctionRows]]:
        sizes = (self._functions.ends.take(functions) - self.starts.take(functions)).clip(0, LARGEST_FUNCTION)
        return sizes, [self._entry(index).rows() for index in functions.tolist()]

    def _entry(self, index: int) -> GoEntry:
        if index not in self._entries:
            self._entries[index] = GoEntry(self._arch, self._functions, index)
        return self._entries[index]
