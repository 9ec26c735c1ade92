"""Finding the rows of many addresses at once, with Python running only once per function."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from operator import getitem, itemgetter
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from pyunwind.columnar.arrays import distinct, pick

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints

LARGEST_FUNCTION = (1 << 31) - 1

FunctionRows = Sequence[Any]
"""Its first item lists the distance from the function's start at which each row ends, and its second the
rows. Equal rows have the same rule."""


@runtime_checkable
class Decoded(Protocol):
    """A table whose functions can be decoded together."""

    starts: Ints

    def decode(self, functions: Ints) -> tuple[Ints, Sequence[FunctionRows]]:
        """Return the size and the rows of each. A damaged one has size 0."""


class RowFinder:
    """Decodes each function of a table when it is first hit. Those whose rows are `doubtful` are left out."""

    def __init__(self, table: Decoded, doubtful: Callable[[Any], bool] | None) -> None:
        self._table, self._starts, self._doubtful = table, table.starts, doubtful
        # Zeros take no memory until they are changed, and a large library has 100,000 functions.
        self._numbers, self._sizes = np.zeros((2, len(self._starts)), np.int32)
        """The size is negative for a doubtful function."""
        self._decoded: list[FunctionRows] = [()]

    def rows(self, addresses: Ints, margin: int) -> tuple[Ints, list[Hashable], Ints]:
        """Return the addresses in sound entries, `margin` to spare, their rows, and those in no entry."""
        function = np.maximum(self._starts.searchsorted(addresses, "right") - 1, 0)
        if len(new := function[self._numbers.take(function) == 0]):
            self._decode(distinct(new))
        distance, sizes = addresses - self._starts.take(function), self._sizes.take(function)
        covered = ((distance >= 0) & (distance + margin < sizes)).nonzero()[0]
        decoded = pick(self._decoded, self._numbers.take(function.take(covered)))
        places = map(bisect_right, map(itemgetter(0), decoded), distance.take(covered).tolist())
        outside = (((distance < 0) | (distance >= abs(sizes))) & (sizes != 0)).nonzero()[0]
        return covered, list(map(getitem, map(itemgetter(1), decoded), places)), outside

    def _decode(self, functions: Ints) -> None:
        sizes, decoded = self._table.decode(functions)
        if self._doubtful:
            sound = sizes.nonzero()[0]
            sizes[sound[list(map(self._doubtful, pick(decoded, sound)))]] *= -1
        self._sizes[functions] = sizes
        self._numbers[functions] = np.arange(len(self._decoded), len(self._decoded) + len(decoded))
        self._decoded += decoded
