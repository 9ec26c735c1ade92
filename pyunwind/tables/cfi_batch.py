"""Finding the CFI rows of many addresses at once, with Python running only once per function."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from pyunwind.arrays import Ints
    from pyunwind.tables.cfi import CfiTable
    from pyunwind.tables.cfi_program import Row

_DISTANCE_BITS = 32
_FAR = (1 << _DISTANCE_BITS) - 1
_UNDECODED = -1


class RowFinder:
    """Keeps the rows of all decoded programs in one list, sorted by program and then by end."""

    def __init__(self, table: CfiTable) -> None:
        self._table = table
        self._starts = np.asarray(table.starts, np.int64)
        self._sizes = np.zeros(len(self._starts), np.int64)
        self._programs = np.full(len(self._starts), _UNDECODED)
        self._numbers: dict[int, int] = {}
        self._rows: list[Row | None] = [None]
        self._keys = np.full(1024, -1)

    def rows(self, addresses: Ints, margin: int) -> list[Row | None]:
        """Return None for an address that no sound entry covers, with `margin` bytes to spare."""
        function = np.maximum(self._starts.searchsorted(addresses, "right") - 1, 0)
        if new := function[self._programs.take(function) == _UNDECODED].tolist():
            self._decode(list(set(new)))
        distance = addresses - self._starts.take(function)
        keys = self._programs.take(function) << _DISTANCE_BITS | distance
        found = self._keys[: len(self._rows)].searchsorted(keys, "right")
        found *= (distance >= 0) & (distance + margin < self._sizes.take(function))
        return list(map(self._rows.__getitem__, found.tolist()))

    def _decode(self, functions: list[int]) -> None:
        numbers, first_number, first_row = self._numbers, len(self._numbers), len(self._rows)
        sizes, programs = [], []
        counts: list[int] = []
        all_ends: list[int] = []
        for function in functions:
            size = number = 0
            try:
                entry = self._table.entry(function)
                ends, rows, _ = entry.rows()
            except FormatError:
                pass
            else:
                if entry.end - entry.start < _FAR and (not ends or ends[-1] < _FAR):
                    size, number = entry.end - entry.start, numbers.setdefault(id(rows), len(numbers))
                    if number == first_number + len(counts):
                        self._rows += rows
                        all_ends += ends
                        all_ends.append(_FAR)
                        counts.append(len(rows))
            sizes.append(max(size, 0))
            programs.append(number)
        self._sizes[functions], self._programs[functions] = sizes, programs
        if len(self._rows) > len(self._keys):
            self._keys = np.append(self._keys, np.zeros(len(self._rows), np.int64))
        keys = np.repeat(np.arange(first_number, len(numbers)) << _DISTANCE_BITS, counts)
        self._keys[first_row : len(self._rows)] = keys + np.array(all_ends, np.int64)
