"""From runtime addresses to offsets in modules, for many address spaces at once."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.mappings import AGE_BITS
from pyunwind.columnar.arrays import ADDRESS_MASK
from pyunwind.walk.plan import EXACT

if TYPE_CHECKING:
    from pyunwind.binary.mappings import Mappings
    from pyunwind.binary.module import Module
    from pyunwind.columnar.arrays import Ints

OUTSIDE = -1
"""As a table: the address is not in executable memory."""
_FIBONACCI = 0x9E3779B97F4A7C15


def locate(mappings: Mappings, address: int, arrival: int) -> tuple[Module, int] | None:
    """Like `Mappings.locate`, but a call may be the last instruction of its mapping."""
    found = mappings.locate(address)
    if found is None and arrival != EXACT and address and (before := mappings.locate(address - 1)):
        return before[0], before[1] + 1 & ADDRESS_MASK
    return found


def _scattered(ages: Ints, addresses: Ints) -> Ints:
    """Move each layout's addresses by an amount of its own, so far that layouts hardly ever meet.

    Where they do, `search` finds a row of the wrong layout, notices, and asks the mappings themselves.
    """
    keys: Ints = (ages >> AGE_BITS) * np.uint64(_FIBONACCI)
    keys += addresses
    return keys


class Regions:
    """The mappings of a batch's address spaces, in one sorted table.

    A table is a module and an arrival: the number that `first_table` gives, plus the arrival.
    """

    def __init__(self, first_table: Callable[[Module], int]) -> None:
        self._first_table = first_table
        self._described: dict[int, array[int]] = {}
        """The layouts of the last batch, by their age."""

    def enter(self, spaces: Sequence[Mappings]) -> None:
        """Say which address spaces the next searches are in."""
        self._spaces = spaces
        self._ages = np.array([space.age for space in spaces], np.uint64)
        latest = {space.layout.age: space for space in spaces}
        self._described = {
            age: self._described.get(age) or self._describe(one) for age, one in latest.items()
        }
        # A row that matches nothing keeps the table from being empty.
        rows = np.frombuffer(b"".join([bytes(5 * 8), *self._described.values()]), np.uint64).reshape(-1, 5).T
        self._maps_zero = not rows[0, 1:].all()
        keys = _scattered(rows[4], rows[0])
        order = keys.argsort()
        self._keys = keys.take(order)
        self._starts, self._sizes, self._offsets, self._tables, self._births = rows.take(order, axis=1)

    def _describe(self, space: Mappings) -> array[int]:
        """Return a row for each mapping of the space's layout: start, size, offset, table and birth."""
        fields: list[int] = []
        for (start, end, offset, module), birth in zip(space.layout.items, space.layout.births, strict=True):
            offset = offset & ADDRESS_MASK if module else start
            fields += (
                start,
                end - start & ADDRESS_MASK,
                offset,
                self._first_table(module or space.jit),
                birth,
            )
        return array("Q", fields)

    def search(self, space: Ints, addresses: Ints, arrivals: Ints) -> tuple[Ints, Ints]:
        """Return the table of each address, and its offset there. `space` indexes the entered list."""
        ages, addresses = self._ages.take(space), addresses.view(np.uint64)
        row = self._keys.searchsorted(_scattered(ages, addresses), "right")
        row -= 1
        offsets = addresses - self._starts.take(row)
        # Unsigned, a birth that is later or another layout's gives a vast difference.
        missed = (offsets >= self._sizes.take(row)) | (ages - self._births.take(row) >= 1 << AGE_BITS - 1)
        offsets += self._offsets.take(row)
        tables = self._tables.take(row).view(np.int64) + arrivals
        tables[missed] = OUTSIDE
        if not self._maps_zero:  # Where every walk ends.
            missed &= addresses != 0
        for index in missed.nonzero()[0].tolist():
            arrival = arrivals.item(index)
            if found := locate(self._spaces[space.item(index)], addresses.item(index), arrival):
                tables[index], offsets[index] = self._first_table(found[0]) + arrival, found[1]
        return tables, offsets.view(np.int64)
