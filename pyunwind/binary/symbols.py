"""A sorted table of functions, whose names are decoded only when they are hit."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.arrays import runs
from pyunwind.binary.module import Symbol

if TYPE_CHECKING:
    from pyunwind.arrays import Ints

LOCAL, GLOBAL, WEAK = 0, 1, 2
MAX_ALIASES = 4096
"""Of more names for one address, only the first are considered."""
ADDRESS_MASK = (1 << 64) - 1

Namer = Callable[["Ints"], tuple[list[str], list[int]]]
"""Gives the names and the bindings of the symbols in some rows of its source."""


def unsigned(offsets: Sequence[int]) -> Ints:
    """Make an array of offsets. A negative one stands for its two's complement."""
    try:
        return np.frombuffer(array("Q", offsets), np.uint64)
    except OverflowError:
        return np.array([int(offset) & ADDRESS_MASK for offset in offsets], np.uint64)


def name_the_rest(
    found: list[Symbol | None], offsets: Sequence[int], source: Callable[[Sequence[int]], list[Symbol | None]]
) -> list[Symbol | None]:
    """Ask `source` for the offsets that have no symbol in `found`, if there are any."""
    if not all(found):
        missed = [index for index, symbol in enumerate(found) if not symbol]
        for index, symbol in zip(missed, source([offsets[index] for index in missed]), strict=True):
            found[index] = symbol
    return found


def _preference(alias: tuple[str, int]) -> tuple[bool, bool, int, int]:
    """Order aliases as perf does: strong, global, with few leading underscores, long."""
    name, binding = alias
    return binding == WEAK, binding != GLOBAL, len(name) - len(name.lstrip("_")), -len(name)


class SymbolTable:
    """Row i of the source covers the offsets from starts[i] up to ends[i].

    Rows that start together are aliases. Where one function lies inside another, the inner one counts.
    """

    def __init__(self, starts: Ints, ends: Ints, namer: Namer) -> None:
        self._namer = namer
        rows = np.flatnonzero(ends > starts)
        self._rows = rows[np.argsort(starts[rows], kind="stable")]
        starts, ends = starts[self._rows], ends[self._rows]
        is_first = np.ones(len(starts) + 1, bool)
        is_first[1:-1] = starts[1:] != starts[:-1]
        self._bounds = np.flatnonzero(is_first)
        self.starts = starts[self._bounds[:-1]]
        self.ends = np.maximum.reduceat(ends, self._bounds[:-1]) if len(ends) else ends
        reach = np.maximum.accumulate(self.ends)
        self._outermost = np.maximum.accumulate(np.where(self.ends == reach, np.arange(len(reach)), 0))
        self._symbols: dict[int, Symbol | None] = {-1: None}

    def find(self, offsets: Ints) -> Ints:
        """Return the index into `starts` and `ends` of each offset's function, or -1."""
        if not len(self.starts):
            return np.full(len(offsets), -1)
        nearest = self.starts.searchsorted(offsets, "right") - 1
        found = np.where(offsets < self.ends[nearest], nearest, self._outermost[nearest])
        return np.where((nearest >= 0) & (offsets < self.ends[found]), found, -1)

    def find_one(self, offset: int) -> int:
        """Like `find`, without the cost of arrays."""
        index = int(self.starts.searchsorted(np.uint64(offset & ADDRESS_MASK), "right")) - 1
        if index >= 0 and offset >= self.ends.item(index):
            index = self._outermost.item(index)
        return index if index >= 0 and offset < self.ends.item(index) else -1

    def row(self, index: int) -> int:
        """Return a function's first row in the source."""
        return int(self._rows[self._bounds[index]])

    def symbols(self, offsets: Sequence[int]) -> list[Symbol | None]:
        found = (
            [self.find_one(int(offsets[0]))] if len(offsets) == 1 else self.find(unsigned(offsets)).tolist()
        )
        if new := set(found).difference(self._symbols):
            self._name(np.fromiter(new, np.intp, len(new)))
        return list(map(self._symbols.__getitem__, found))

    def _name(self, indices: Ints) -> None:
        firsts = self._bounds[indices]
        counts = np.minimum(self._bounds[indices + 1] - firsts, MAX_ALIASES)
        names, bindings = self._namer(self._rows[firsts])
        shared = np.flatnonzero(counts > 1)
        if len(shared):
            others = zip(*self._namer(self._rows[runs(firsts[shared] + 1, counts[shared] - 1)]), strict=True)
            for at, count in zip(shared.tolist(), counts[shared].tolist(), strict=True):
                aliases = [(names[at], bindings[at]), *islice(others, count - 1)]
                names[at], bindings[at] = min(aliases, key=_preference)
        fields = zip(names, self.starts[indices].tolist(), self.ends[indices].tolist(), bindings, strict=True)
        self._symbols.update(zip(indices.tolist(), map(Symbol._make, fields), strict=True))
        if not all(names):
            self._symbols.update(
                (i, None) for i, name in zip(indices.tolist(), names, strict=True) if not name
            )
