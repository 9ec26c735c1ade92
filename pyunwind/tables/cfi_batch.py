"""Reading the heads of many FDEs at once."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.elf.frame_index import PC_RELATIVE_SDATA4
from pyunwind.columnar.arrays import WordArray, groups
from pyunwind.errors import FormatError
from pyunwind.tables.cfi_program import Rows, refuse_location
from pyunwind.tables.rows import LARGEST_FUNCTION

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.tables.cfi import CfiTable

_NO_ROWS = Rows([], [], relative=True)
_USUAL_FIELDS = np.arange(0, 16, 4).reshape(-1, 1)
"""Nearly every FDE starts with 4 bytes each of length, CIE, start and size, and then one of extra length."""


class CfiFunctions:
    """A table as a `RowFinder` needs it."""

    def __init__(self, table: CfiTable) -> None:
        self._table = table
        self._words = WordArray(table.data, "i4", table.arch.byte_order)
        self.starts = np.asarray(table.starts, np.int64)
        self._positions = np.asarray(table.positions, np.int64)

    def decode(self, functions: Ints) -> tuple[Ints, list[Rows]]:
        sizes, decoded = self._read_usual(functions)
        for index in (sizes == 0).nonzero()[0].tolist():
            with suppress(FormatError):
                entry = self._table.entry(functions.item(index))
                decoded[index] = entry.rows()
                sizes[index] = max(0, min(entry.end - entry.start, LARGEST_FUNCTION))
        return sizes, decoded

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
        usual &= start + at + (table.address + 8) == self.starts.take(functions)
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
