"""From runtime addresses to offsets in modules, for many address spaces at once."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.jit.lookup import listed_many
from pyunwind.binary.mappings import distinct_pages
from pyunwind.columnar.arrays import ADDRESS_MASK, distinct, groups
from pyunwind.walk.arrival import Arrival

if TYPE_CHECKING:
    from pyunwind.binary.mappings import Mappings, Page
    from pyunwind.binary.module import Module
    from pyunwind.columnar.arrays import Flags, Ints, Unsigned

OUTSIDE = -1
"""As a table: the address is not in executable memory."""
# In a row, these stand for a table too.
_ANONYMOUS = ADDRESS_MASK
_LOWER_PAGE = ADDRESS_MASK - 1
_FIBONACCI = 0x9E3779B97F4A7C15
"""2**64 divided by the golden ratio: its multiples keep the greatest distance from each other."""
_ROW_WORDS = 5


def locate(mappings: Mappings, address: int, arrival: int) -> tuple[Module, int] | None:
    """Like `Mappings.locate`, but a call may be the last instruction of its mapping."""
    found = mappings.locate(address, int(arrival != Arrival.EXACT))
    if found is None and arrival != Arrival.EXACT and address and (before := mappings.locate(address - 1)):
        return before[0], (before[1] + 1) & ADDRESS_MASK
    return found


def _scattered(serials: Unsigned, addresses: Unsigned) -> Unsigned:
    """Move each page's addresses by an amount of its own, so far that pages hardly ever meet.

    Where they do, `search` finds a row of the wrong page, notices, and asks the mappings themselves.
    """
    keys = serials * np.uint64(_FIBONACCI)
    keys += addresses
    return keys


class Regions:
    """The pages of a batch's address spaces, in one sorted table with a row per entry.

    A table is a module and an arrival: the number that `first_table` gives, plus the arrival.
    """

    def __init__(self, first_table: Callable[[Module], int]) -> None:
        self._first_table = first_table
        self._described: dict[Page, array[int]] = {}
        """The pages of the last batch."""
        self._modules: dict[int, Module] = {}
        """By their first table."""

    def enter(self, spaces: Sequence[Mappings]) -> None:
        """Say which address spaces the next searches are in."""
        self._spaces = spaces
        self._roots = np.array([space.root.serial for space in spaces], np.uint64)
        pages = distinct_pages(spaces)
        self._described = {page: self._described.get(page) or self._describe(page) for page in pages}
        # A row that matches nothing keeps the table from being empty.
        words = np.frombuffer(b"".join([bytes(8 * _ROW_WORDS), *self._described.values()]), np.uint64)
        self._rows = words.reshape(-1, _ROW_WORDS)
        starts, serials = self._rows[:, 0], self._rows[:, 4]
        self._maps_zero = not starts[1:].all()
        keys = _scattered(serials, starts)
        self._by_key = keys.argsort()
        self._keys = keys.take(self._by_key)

    def _describe(self, page: Page) -> array[int]:
        """Return a row per entry: start, size, offset (or the lower page's serial), table, own serial."""
        words: list[int] = []
        for entry in page.entries:
            if page.level:
                offset, table = entry.serial, _LOWER_PAGE
            elif entry.module:
                offset, table = entry.offset & ADDRESS_MASK, self._first_table(entry.module)
                self._modules[table] = entry.module
            else:
                offset, table = entry.start, _ANONYMOUS
            start = entry.start
            words += (start, (entry.end - start) & ADDRESS_MASK, offset, table, page.serial)
        return array("Q", words)

    def _descend(self, serials: Unsigned, addresses: Unsigned) -> tuple[Unsigned, Unsigned, Flags]:
        """Return the table and the offset of each address under a page, and which were not found."""
        rows = self._by_key.take(self._keys.searchsorted(_scattered(serials, addresses), "right") - 1)
        starts, sizes, offsets, tables, owners = self._rows.take(rows, axis=0).T
        within = addresses - starts
        missed = (within >= sizes) | (owners != serials)
        lower = ((tables == _LOWER_PAGE) & ~missed).nonzero()[0]
        within += offsets
        if len(lower):
            tables[lower], within[lower], missed[lower] = self._descend(offsets[lower], addresses[lower])
        return tables, within, missed

    def _lack_elf(self, firsts: Unsigned, missed: Flags) -> Flags:
        """Only the files that are hit are opened."""
        lack: Flags = missed | (firsts == _ANONYMOUS)
        hit = distinct(firsts[~lack].view(np.int64)).tolist()
        for first in hit:
            if not self._modules[first].elf:
                lack |= firsts == first
        return lack

    def search(self, space: Ints, addresses: Ints, arrivals: Ints) -> tuple[Ints, Ints]:
        """Return the table of each address, and its offset there. `space` indexes the entered list."""
        unsigned = addresses.view(np.uint64)
        firsts, offsets, missed = self._descend(self._roots.take(space), unsigned)
        # Processes share pages, but each has its own generated code. The steps are those of `locate`.
        if len(bare := (self._lack_elf(firsts, missed) & (unsigned != 0)).nonzero()[0]):
            calls = addresses.take(bare) - (arrivals.take(bare) != Arrival.EXACT)
            for module, rows in listed_many(self._spaces, space.take(bare), calls):
                rows = bare.take(rows)
                firsts[rows], offsets[rows], missed[rows] = self._first_table(module), unsigned[rows], False
        if len(anonymous := ((firsts == _ANONYMOUS) & ~missed).nonzero()[0]):
            for index, rows in groups(space.take(anonymous)):
                firsts[anonymous.take(rows)] = self._first_table(self._spaces[index].jit)
        tables = firsts.view(np.int64) + arrivals
        tables[missed] = OUTSIDE
        if not self._maps_zero:  # Where every walk ends.
            missed &= unsigned != 0
        for index in missed.nonzero()[0].tolist():
            arrival = arrivals.item(index)
            if found := locate(self._spaces[space.item(index)], unsigned.item(index), arrival):
                tables[index], offsets[index] = self._first_table(found[0]) + arrival, found[1]
        return tables, offsets.view(np.int64)
