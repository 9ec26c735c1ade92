"""Finding all the ranges that hold an address, among ranges that overlap freely."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.columnar.arrays import distinct, runs

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints

ADDRESS_BITS = 57
"""No process has addresses above these. The bits that are left over hold a range's class."""
USER_END = 1 << ADDRESS_BITS
MOST_PAIRS = 1 << 20


class RangeIndex:
    """Numbered in the order of their addition, and sorted by class and start.

    Those of class n are shorter than 4**n, so the ones that hold an address start within so much of it.
    """

    def __init__(self) -> None:
        self.starts, self.ends, self._keys, self._rows, self._classes = np.zeros((5, 0), np.int64)
        self.lowest, self.highest = USER_END, 0

    def __len__(self) -> int:
        return len(self.starts)

    def extend(self, starts: Ints, sizes: Ints) -> None:
        """Add ranges. Those that lie outside every address space count as empty."""
        is_sound = (starts >= 0) & (starts < USER_END) & (sizes >= 0) & (sizes <= USER_END - starts)
        starts, sizes = starts * is_sound, sizes * is_sound
        filled = sizes.nonzero()[0]
        classes = (np.frexp(sizes.take(filled))[1].astype(np.int64) + 1) // 2
        keys = (classes << ADDRESS_BITS) | starts.take(filled)
        order = keys.argsort(kind="stable")
        places = self._keys.searchsorted(keys.take(order))
        self._keys = np.insert(self._keys, places, keys.take(order))
        self._rows = np.insert(self._rows, places, filled.take(order) + len(self))
        self._classes = distinct(np.append(self._classes, classes))
        self.starts, self.ends = np.append(self.starts, starts), np.append(self.ends, starts + sizes)
        self.lowest = int(starts.take(filled).min(initial=self.lowest))
        self.highest = int((starts + sizes).max(initial=self.highest))

    def holding(self, addresses: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Yield pairs of columns: an index into `addresses`, ascending, and a range that holds it."""
        asked = ((addresses >= self.lowest) & (addresses < self.highest)).nonzero()[0]
        column, prefixes = addresses.take(asked)[:, None], self._classes << ADDRESS_BITS
        first = self._keys.searchsorted(np.maximum(column - (1 << (2 * self._classes)), 0) | prefixes)
        counts = self._keys.searchsorted(column | prefixes, "right") - first
        totals = counts.sum(axis=1)
        # An address may have been reused thousands of times.
        cuts = np.diff(totals.cumsum() // MOST_PAIRS).nonzero()[0] + 1
        for part in np.split(np.arange(len(asked)), cuts) if len(asked) else ():
            index = asked.take(part).repeat(totals.take(part))
            rows = self._rows.take(runs(first[part].ravel(), counts[part].ravel()))
            holds = self.ends.take(rows) > addresses.take(index)
            yield index[holds], rows[holds]
