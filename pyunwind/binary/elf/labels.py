"""How far a symbol without a size reaches. Assembly has them, such as ARM's `_start`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.arch import decoder_for
from pyunwind.binary.elf.frame_index import frame_index
from pyunwind.binary.symbol_table import Namer, SymbolTable
from pyunwind.columnar.arrays import ADDRESS_MASK, distinct

if TYPE_CHECKING:
    from pyunwind.binary.elf.file import Elf
    from pyunwind.columnar.arrays import Ints, Unsigned

MAX_INSTRUCTIONS = 100_000
"""To read after one label."""
LONGEST_STEP = 18
"""The bytes of a Thumb IT block, which is decoded as one; no instruction is longer."""


def infer_sizes(elf: Elf, values: Unsigned, sizes: Unsigned, limits: Unsigned, order: Ints) -> Ints:
    """Fill in the `sizes` that are 0: a label reaches to whatever starts next, unless a function covers it.

    `order` sorts the values. Return the labels that have no unwind entry. In a stripped file these are
    doubtful, for functions without a name may come first: they reach only as far as their flow of control.
    """
    addresses = values & ~np.uint64(elf.arch.mode_bits if elf.arch else 0)
    bare, ordered = np.flatnonzero(sizes == 0), addresses.take(order)
    at = addresses[bare]
    reach = np.maximum.accumulate(ordered + sizes.take(order))
    covered = reach.take(ordered.searchsorted(at, "right") - 1) > at
    bare, at = bare[~covered], at[~covered]
    index = frame_index(elf)
    entries = index.starts.view(np.uint64) if index else at[:0]
    ends = np.minimum(np.minimum(next_above(ordered, at), next_above(entries, at)), limits[bare])
    ends = np.maximum(ends, at)
    sizes[bare] = ends - at
    doubtful: Ints = bare[(ends > at) & (next_above(entries, at - np.uint64(1)) != at)]
    return doubtful


def next_above(ordered: Unsigned, values: Unsigned) -> Unsigned:
    following: Unsigned = np.append(ordered, np.uint64(ADDRESS_MASK))[ordered.searchsorted(values, "right")]
    return following


class TableWithLabels(SymbolTable):
    """Shortens a doubtful label when it is first hit. libGL has thousands, and few of them run."""

    def __init__(
        self, elf: Elf, labels: dict[int, int], starts: Unsigned, ends: Unsigned, namer: Namer, order: Ints
    ) -> None:
        """`labels` has the value of each by its start."""
        super().__init__(starts, ends, namer, order)
        self._elf, self._labels = elf, labels

    def find(self, offsets: Unsigned) -> Ints:
        found = super().find(offsets)
        for index in distinct(found[found >= 0]).tolist():
            self._settle(index)
        return super().find(offsets)

    def find_one(self, offset: int) -> int:
        if (index := super().find_one(offset)) >= 0:
            self._settle(index)
        return super().find_one(offset)

    def _settle(self, index: int) -> None:
        start = self.starts.item(index)
        if (label := self._labels.pop(start, None)) is not None:
            self.ends[index] = start + _reach(self._elf, label, self.ends.item(index) - start)


def _reach(elf: Elf, label: int, room: int) -> int:
    """Return how many bytes of code follow a label without a gap. A call may not return."""
    from pyunwind.arch.steps import GO

    decoder = elf.arch and decoder_for(elf.arch, elf.read)
    mode_bits = elf.arch.mode_bits if elf.arch else 0
    start, budget = label & ~mode_bits, MAX_INSTRUCTIONS
    address, end, ahead = label, label + 1, {label}
    while decoder and budget and ahead and min(ahead) - address <= LONGEST_STEP:
        ahead.remove(address := min(ahead))
        budget -= 1
        end = address + decoder.size(address)
        # A call of the next instruction is how position-independent code reads the pc.
        onward = (s.next for s in decoder.decode(address) if s.flow == GO or s.callee == s.next)
        ahead.update(target for target in onward if address < target < start + room)
    return min(max((end & ~mode_bits) - start, 1), room)
