"""A sorted table of functions, whose names are decoded only when they are hit."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.module import Functions, Symbol
from pyunwind.columnar.arrays import differs_from_previous, pick, row_bounds, runs

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints, Unsigned

LOCAL, GLOBAL, WEAK = 0, 1, 2
MAX_ALIASES = 4096
"""Of more names for one address, only the first are considered."""

Namer = Callable[["Ints"], tuple[list[str], list[int]]]
"""Gives the names and the bindings of the symbols in some rows of its source."""


def _preference(name: str, binding: int) -> tuple[bool, bool, int, int]:
    """Order aliases as perf does: strong, global, with few leading underscores, long."""
    return binding == WEAK, binding != GLOBAL, len(name) - len(name.lstrip("_")), -len(name)


class SymbolTable(Functions):
    """Row i of the source covers the offsets from starts[i] up to ends[i].

    Rows that start together are aliases. Where one function lies inside another, the inner one counts.
    """

    def __init__(self, starts: Unsigned, ends: Unsigned, namer: Namer, order: Ints | None = None) -> None:
        """`order` saves sorting, if it lists the rows nearly or wholly by their starts."""
        self._namer = namer
        order = starts.argsort() if order is None else order
        rows = order[(ends > starts).take(order)]
        ordered = starts.take(rows)
        self._rows = rows.take(ordered.argsort()) if (ordered[1:] < ordered[:-1]).any() else rows
        starts, ends = starts.take(self._rows), ends.take(self._rows)
        self._bounds = np.flatnonzero(np.append(differs_from_previous(starts), True))
        self.starts = starts[self._bounds[:-1]]
        self.ends = np.maximum.reduceat(ends, self._bounds[:-1]) if len(ends) else ends
        self._searched = self.starts.data
        """For one offset, `bisect` takes a third of NumPy's time."""
        reach = np.maximum.accumulate(self.ends)
        self._outermost = np.maximum.accumulate(np.where(self.ends == reach, np.arange(len(reach)), 0))

    def __len__(self) -> int:
        return len(self.starts)

    def find(self, offsets: Unsigned) -> Ints:
        """Return the index into `starts` and `ends` of each offset's function, or -1."""
        if not len(self.starts):
            return np.full(len(offsets), -1)
        found = self.starts.searchsorted(offsets, "right") - 1
        beyond = ((offsets >= self.ends.take(found)) & (found >= 0)).nonzero()[0]
        around = self._outermost.take(found.take(beyond))
        found[beyond] = np.where(offsets.take(beyond) < self.ends.take(around), around, -1)
        return found

    def find_one(self, offset: int) -> int:
        index = bisect_right(self._searched, offset) - 1
        if index >= 0 and offset >= self.ends.item(index):
            index = self._outermost.item(index)
        return index if index >= 0 and offset < self.ends.item(index) else -1

    def row(self, index: int) -> int:
        """Return a function's first row in the source."""
        return int(self._rows[self._bounds[index] : self._bounds[index + 1]].min())

    def describe(self, rows: Ints) -> list[Symbol | None]:
        firsts = self._bounds.take(rows)
        counts = np.minimum(self._bounds.take(rows + 1) - firsts, MAX_ALIASES)
        sources = self._rows.take(runs(firsts, counts))
        names, bindings = self._namer(sources)
        if len(names) > len(rows):
            chosen = row_bounds(counts)[:-1]
            for at in (counts > 1).nonzero()[0].tolist():
                aliases = range(first := chosen.item(at), end := first + counts.item(at))
                if len({*zip(names[first:end], bindings[first:end], strict=True)}) > 1:
                    chosen[at] = min(
                        aliases, key=lambda i: (_preference(names[i], bindings[i]), sources.item(i))
                    )
            names, bindings = pick(names, chosen), pick(bindings, chosen)
        fields = zip(
            names, self.starts.take(rows).tolist(), self.ends.take(rows).tolist(), bindings, strict=True
        )
        symbols = map(tuple.__new__, repeat(Symbol), fields)
        return list(symbols) if all(names) else [symbol if symbol.name else None for symbol in symbols]
