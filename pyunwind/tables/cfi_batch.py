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
    from pyunwind.tables.cfi import CfiEntry, CfiTable
    from pyunwind.tables.cfi_program import Interpreter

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

    def sizes(self, functions: Ints) -> Ints:
        """Return the size of each. One whose head is damaged has size 0."""
        sizes, _ = self._read_usual(functions)
        for index in (sizes == 0).nonzero()[0].tolist():
            with suppress(FormatError):
                sizes[index] = _size_of(self._table.entry(functions.item(index)))
        return sizes

    def decode(self, functions: Ints) -> tuple[Ints, list[Rows]]:
        (sizes, programs), decoded = self._read_usual(functions), [_NO_ROWS] * len(functions)
        data = self._table.data
        for interpreter, spans in programs:
            own, sound = spans[0], sizes.take(spans[0])
            sizes[own] = 0
            with suppress(FormatError):
                for index, first, last in spans.T.tolist():
                    decoded[index] = interpreter.rows(data[first:last].tobytes(), refuse_location)
                sizes[own] = sound
        for index in (sizes == 0).nonzero()[0].tolist():
            with suppress(FormatError):
                entry = self._table.entry(functions.item(index))
                decoded[index], sizes[index] = entry.rows(), _size_of(entry)
        return sizes, decoded

    def _read_usual(self, functions: Ints) -> tuple[Ints, list[tuple[Interpreter, Ints]]]:
        """Return the sizes of entries in the usual form, and 0 for the others.

        Also list for each CIE the indices of those entries, and where their instructions begin and end.
        """
        table, at = self._table, self._positions.take(functions)
        data, sizes = table.data, np.zeros(len(at), np.int64)
        programs: list[tuple[Interpreter, Ints]] = []
        # The sums below are signed, and a table at the top of memory would overflow them.
        if table.is_debug or table.address >> 62 or len(data) < 4 * len(_USUAL_FIELDS):
            return sizes, programs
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
                    programs.append((interpreter, np.array([own, begin.take(own), end.take(own)])))
                    sizes[own] = size.take(own)
        return sizes, programs


def _size_of(entry: CfiEntry) -> int:
    return max(0, min(entry.end - entry.start, LARGEST_FUNCTION))
