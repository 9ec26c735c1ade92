"""Finding the CFI rows of many addresses at once, with Python running only once per function."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.arrays import WordArray, distinct
from pyunwind.errors import FormatError
from pyunwind.tables.cfi import PC_RELATIVE_SDATA4
from pyunwind.tables.cfi_program import Rows, refuse_location

if TYPE_CHECKING:
    from pyunwind.arrays import Ints
    from pyunwind.tables.cfi import CfiTable
    from pyunwind.tables.cfi_program import Row

_DISTANCE_BITS = 32
_FAR = (1 << _DISTANCE_BITS) - 1
_UNDECODED = -1
_NO_ROWS = Rows([], [], relative=True)
_USUAL_FIELDS = np.arange(0, 16, 4).reshape(-1, 1)
"""Nearly every FDE starts with 4 bytes each of length, CIE, start and size, then one of extra length."""


class RowFinder:
    """Keeps the rows of all decoded functions in one list, sorted by order of decoding and then by end.

    It leaves out the functions whose rows are `doubtful`.
    """

    def __init__(self, table: CfiTable, doubtful: Callable[[Rows], bool] | None) -> None:
        self._table = table
        self._doubtful = doubtful
        self._words = WordArray(table.data, "i4", table.arch.byte_order)
        self._starts, self._positions = (
            np.asarray(table.starts, np.int64),
            np.asarray(table.positions, np.int64),
        )
        self._sizes = np.zeros(len(self._starts), np.uint32)
        self._numbers = np.full(len(self._starts), _UNDECODED, np.int32)
        self._count = 0
        self._rows: list[Row | None] = [None]
        self._keys = np.full(1024, -1)

    def rows(self, addresses: Ints, margin: int) -> list[Row | None]:
        """Return None for an address that no sound entry covers, with `margin` bytes to spare."""
        function = np.maximum(self._starts.searchsorted(addresses, "right") - 1, 0)
        if len(new := function[self._numbers.take(function) == _UNDECODED]):
            self._decode(distinct(new))
        distance = addresses - self._starts.take(function)
        keys = self._numbers.take(function).astype(np.int64) << _DISTANCE_BITS | distance
        found = self._keys[: len(self._rows)].searchsorted(keys, "right")
        found *= (distance >= 0) & (distance + margin < self._sizes.take(function))
        return list(map(self._rows.__getitem__, found.tolist()))

    def _decode(self, functions: Ints) -> None:
        sizes, decoded = self._read_usual(functions)
        for index in (sizes == 0).nonzero()[0].tolist():
            with suppress(FormatError):
                entry = self._table.entry(functions.item(index))
                decoded[index], sizes[index] = entry.rows(), max(0, min(entry.end - entry.start, _FAR))
        if self._doubtful:
            decoded = [_NO_ROWS if self._doubtful(rows) else rows for rows in decoded]
        ends, rows, _ = zip(*decoded, strict=True)
        counts = np.fromiter(map(len, rows), np.int64, len(rows))
        numbers = np.arange(self._count, self._count + len(functions))
        self._count += len(functions)
        self._sizes[functions], self._numbers[functions] = sizes * (counts > 0), numbers

        first = len(self._rows)
        self._rows += chain.from_iterable(rows)
        if len(self._rows) > len(self._keys):
            self._keys = np.append(self._keys, np.empty(len(self._rows), np.int64))
        keys = self._keys[first : len(self._rows)]
        is_last = np.zeros(len(keys), np.bool_)
        is_last[counts.cumsum()[counts > 0] - 1] = True
        # As floats they are exact up to _FAR, and cannot overflow.
        keys[~is_last] = np.fromiter(chain.from_iterable(ends), np.float64).clip(max=_FAR)
        keys[is_last] = _FAR
        keys += np.repeat(numbers << _DISTANCE_BITS, counts)

    def _read_usual(self, functions: Ints) -> tuple[Ints, list[Rows]]:
        """Return the sizes and rows of sound entries in the usual form. The others get size 0."""
        table, at = self._table, self._positions.take(functions)
        decoded = [_NO_ROWS] * len(at)
        sizes = np.zeros(len(at), np.int64)
        if table.is_debug or len(table.data) < _USUAL_FIELDS.size * 4:
            return sizes, decoded
        length, link, start, size = self._words[at + _USUAL_FIELDS]
        skipped = np.frombuffer(table.data, np.uint8).take(at + 16, mode="clip")
        begin, end = at + 17 + skipped, at + 4 + length
        usual = (
            (at >= 0) & (begin <= end) & (end <= len(table.data)) & (link > 0) & (skipped < 0x80) & (size > 0)
        )
        usual &= start + at + (table.address + 8) == self._starts.take(functions)
        cies = at + 4 - link
        for position in set(cies[usual].tolist()):
            own = (usual & (cies == position)).nonzero()[0]
            with suppress(FormatError):
                interpreter, encoding, _, augmented = table.cie(position)
                if encoding == PC_RELATIVE_SDATA4 and augmented:
                    data, decode = table.data, interpreter.rows
                    for index, first, last in zip(
                        own.tolist(), begin.take(own).tolist(), end.take(own).tolist(), strict=True
                    ):
                        decoded[index] = decode(data[first:last].tobytes(), refuse_location)
                    sizes[own] = size.take(own)
        return sizes, decoded
