"""Finding the CFI rows of many addresses at once, with Python running only once per function."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from operator import getitem, itemgetter
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.elf.frame_index import PC_RELATIVE_SDATA4
from pyunwind.columnar.arrays import WordArray, distinct, groups, pick
from pyunwind.errors import FormatError
from pyunwind.tables.cfi_program import Rows, refuse_location

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.tables.cfi import CfiTable
    from pyunwind.tables.cfi_program import Row

_LARGEST = (1 << 31) - 1
_UNDECODED = -1
_NO_ROWS = Rows([], [], relative=True)
_USUAL_FIELDS = np.arange(0, 16, 4).reshape(-1, 1)
"""Nearly every FDE starts with 4 bytes each of length, CIE, start and size, and then one of extra length."""


class RowFinder:
    """Decodes each function of a table when it is first hit. Those whose rows are `doubtful` are left out."""

    def __init__(self, table: CfiTable, doubtful: Callable[[Rows], bool] | None) -> None:
        self._table = table
        self._doubtful = doubtful
        self._words = WordArray(table.data, "i4", table.arch.byte_order)
        self._starts = np.asarray(table.starts, np.int64)
        self._positions = np.asarray(table.positions, np.int64)
        self._sizes, self._numbers = np.full((2, len(self._starts)), _UNDECODED, np.int32)
        self._decoded: list[Rows] = []

    def rows(self, addresses: Ints, margin: int) -> tuple[Ints, list[Row]]:
        """Return the indices of the addresses that sound entries cover, `margin` to spare, and their rows."""
        function = np.maximum(self._starts.searchsorted(addresses, "right") - 1, 0)
        if len(new := function[self._numbers.take(function) == _UNDECODED]):
            self._decode(distinct(new))
        distance = addresses - self._starts.take(function)
        covered = ((distance >= 0) & (distance + margin < self._sizes.take(function))).nonzero()[0]
        decoded = pick(self._decoded, self._numbers.take(function.take(covered)))
        places = map(bisect_right, map(itemgetter(0), decoded), distance.take(covered).tolist())
        return covered, list(map(getitem, map(itemgetter(1), decoded), places))

    def _decode(self, functions: Ints) -> None:
        sizes, decoded = self._read_usual(functions)
        for index in (sizes == 0).nonzero()[0].tolist():
            with suppress(FormatError):
                entry = self._table.entry(functions.item(index))
                decoded[index], sizes[index] = entry.rows(), max(0, min(entry.end - entry.start, _LARGEST))
        if self._doubtful:
            sizes[[rows is not _NO_ROWS and self._doubtful(rows) for rows in decoded]] = 0
        self._sizes[functions] = sizes
        self._numbers[functions] = np.arange(len(self._decoded), len(self._decoded) + len(decoded))
        self._decoded += decoded

    def _read_usual(self, functions: Ints) -> tuple[Ints, list[Rows]]:
        """Return the sizes and rows of sound entries in the usual form. The others get size 0."""
        table, at = self._table, self._positions.take(functions)
        data, decoded, sizes = table.data, [_NO_ROWS] * len(at), np.zeros(len(at), np.int64)
        # The sums below are signed, and a table at the top of memory would overflow them.
        if table.is_debug or table.address >> 62 or len(data) < 4 * len(_USUAL_FIELDS):
            return sizes, decoded
        length, link, start, size = self._words[at + _USUAL_FIELDS]
        extra = np.frombuffer(data, np.uint8).take(at + 16, mode="clip")
        begin, end, cies = at + 17 + extra, at + 4 + length, at + 4 - link
        usual = (at >= 0) & (begin <= end) & (end <= len(data)) & (link > 0) & (extra < 0x80) & (size > 0)
        usual &= start + at + (table.address + 8) == self._starts.take(functions)
        chosen = usual.nonzero()[0]
        for position, places in groups(cies.take(chosen)):
            own = chosen.take(places)
            with suppress(FormatError):
                interpreter, encoding, _, augmented = table.cie(position)
                if encoding == PC_RELATIVE_SDATA4 and augmented:
                    for index, first, last in np.array([own, begin.take(own), end.take(own)]).T.tolist():
                        decoded[index] = interpreter.rows(data[first:last].tobytes(), refuse_location)
                    sizes[own] = size.take(own)
        return sizes, decoded
