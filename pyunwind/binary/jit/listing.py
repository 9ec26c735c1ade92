"""The functions that a runtime has announced, in order, and which of them held an address when."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.jit.layer import Layer, Tenant
from pyunwind.binary.jit.ranges import RangeIndex
from pyunwind.binary.module import Attempt, Line, Symbol
from pyunwind.columnar.arrays import differs_from_previous, groups

if TYPE_CHECKING:
    from collections.abc import Iterator

    from pyunwind.binary.elf.file import Elf
    from pyunwind.columnar.arrays import Ints

V8_BUILTIN, V8_HANDLER = "Builtin:", "BytecodeHandler:"
"""V8 lists these before anything else."""
NO_LAYER = -1
_COUNT_BITS = 32


def make_moments(written: Ints, unwritten: Ints) -> Ints:
    """A moment says how many of the first rows had surely been written, and how many of the last not."""
    return (written << _COUNT_BITS) | unwritten


class Listing:
    """A row per function. A row replaces the earlier ones that it overlaps, from when it is written."""

    may_lag = True
    """Whether a function may run before its row is written."""
    has_code = False
    """Whether `image` gives anything."""
    is_snapshot = False
    """Whether it lists the code of one moment only, and so needs `review`."""
    is_broken_off = False
    debug_size = 0

    def __init__(self, path: str) -> None:
        self.path = path
        self.attempts: list[Attempt] = []
        self.ranges = RangeIndex()
        self.layers: list[Layer] = []
        self._searches: dict[str, tuple[int, bool]] = {}
        self._layer_of: dict[tuple[int, ...], int] = {}

    def name(self, row: int) -> str:
        raise NotImplementedError

    @property
    def is_from_v8(self) -> bool:
        return len(self.ranges) > 0 and self.name(0).startswith(V8_BUILTIN)

    def has(self, pattern: str) -> bool:
        """Whether some function's name matches from its start, which may tell the runtime."""
        checked, found = self._searches.get(pattern, (0, False))
        if not found and checked < len(self.ranges):
            found = any(map(re.compile(pattern).match, map(self.name, range(checked, len(self.ranges)))))
            self._searches[pattern] = len(self.ranges), found
        return found

    def symbol(self, row: int) -> Symbol:
        return Symbol(self.name(row), self.ranges.starts.item(row), self.ranges.ends.item(row))

    def line(self, row: int, address: int) -> Line | None:
        return None

    def image(self, row: int) -> Elf | None:
        """Return the function's code, at offset 0, and its unwind table if it has one."""
        return None

    def review(self, pcs: Ints, last_seen: Ints) -> None:
        """Take note of the addresses at which the process was sampled, and the last time of each."""

    def moments(self, times: Ints, pcs: Ints) -> Ints | None:
        """Return the moment of each sample, or None if the rows have no times."""
        return None

    def holders(self, addresses: Ints, moments: Ints) -> Iterator[tuple[Layer | None, Ints]]:
        """Yield each layer that has some of the addresses, with their indices, and None with the rest."""
        for number, rows in groups(self.layer_numbers(addresses, moments)):
            yield None if number == NO_LAYER else self.layers[number], rows

    def layer_numbers(self, addresses: Ints, moments: Ints) -> Ints:
        """Return for each address the index of the layer that has what was there, or NO_LAYER."""
        numbers = np.full(len(addresses), NO_LAYER)
        for index, rows in self.ranges.holding(addresses):
            index, rows = self._possible(index, rows, moments)
            firsts = differs_from_previous(index).nonzero()[0]
            counts = np.diff(firsts, append=len(index))
            alone = firsts[counts == 1]
            hit, places = np.unique(rows.take(alone), return_inverse=True)
            numbers[index.take(alone)] = np.array([self._place((row,)) for row in hit.tolist()]).take(places)
            for first, count in zip(firsts[counts > 1].tolist(), counts[counts > 1].tolist(), strict=True):
                numbers[index[first]] = self._place(tuple(sorted(rows[first : first + count].tolist())))
        return numbers

    def _possible(self, index: Ints, rows: Ints, moments: Ints) -> tuple[Ints, Ints]:
        """Keep for each address the last row that had surely been written, and those that may have been."""
        written, unwritten = np.divmod(moments.take(index), 1 << _COUNT_BITS)
        last_written = np.full(len(moments), -1)
        np.maximum.at(last_written, index, np.where(rows < written, rows, -1))
        kept = (rows >= last_written.take(index)) & (rows < len(self.ranges) - unwritten)
        if self.may_lag:
            kept |= np.bincount(index[kept], minlength=len(moments)).take(index) == 0
        return index[kept], rows[kept]

    def _place(self, rows: tuple[int, ...]) -> int:
        if rows not in self._layer_of:
            starts, ends = self.ranges.starts, self.ranges.ends
            tenant = Tenant(max(map(starts.item, rows)), min(map(ends.item, rows)), rows)
            number = next((n for n, layer in enumerate(self.layers) if layer.tenants.admit(tenant)), None)
            if number is None:
                number = len(self.layers)
                self.layers.append(Layer(self))
                self.layers[-1].tenants.admit(tenant)
            self._layer_of[rows] = number
        return self._layer_of[rows]
