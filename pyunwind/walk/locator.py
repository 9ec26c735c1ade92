"""From runtime addresses to nodes, for many frames of many processes at once."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from operator import getitem
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from pyunwind.walk.plan import ARRIVALS
from pyunwind.walk.regions import OUTSIDE, Regions, locate
from pyunwind.walk.sites import NOWHERE

if TYPE_CHECKING:
    from pyunwind.arrays import Ints
    from pyunwind.binary.mappings import Mappings
    from pyunwind.binary.module import Module

CACHE_BITS = 17
_FIBONACCI = 0x1E3779B97F4A7C15

FEWEST_FOR_NUMPY = 12
"""Fewer new addresses in a module are resolved faster one by one."""


class Resolver(Protocol):
    def node(self, module: Module, offset: int, arrival: int) -> int: ...

    def nodes(self, module: Module, offsets: Ints, arrival: int) -> tuple[Ints, Ints]:
        """Resolve as many of the offsets as is quick. Return those, and their nodes."""


class _Nodes(dict[int, int]):
    """The nodes of one module and arrival, by offset."""

    __slots__ = ("_arrival", "_module", "_resolver")

    def __init__(self, resolver: Resolver, module: Module, arrival: int) -> None:
        self._resolver, self._module, self._arrival = resolver, module, arrival

    def __missing__(self, offset: int) -> int:
        node = self[offset] = self._resolver.node(self._module, offset, self._arrival)
        return node

    def prepare(self, offsets: Ints) -> None:
        """Resolve new offsets together."""
        offsets = np.sort(offsets)
        distinct = offsets[np.append(True, offsets[1:] != offsets[:-1])]
        offsets, nodes = self._resolver.nodes(self._module, distinct.view(np.int64), self._arrival)
        self.update(zip(offsets.view(np.uint64).tolist(), nodes.tolist(), strict=True))


class Locator:
    """A direct-mapped cache of (context, address) to node, over dictionaries per module.

    A context is a set of mappings and an arrival: the number that `enter` gives, plus the arrival.
    """

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._first_table: dict[Module, int] = {}
        self._tables: list[_Nodes] = []
        self._regions = Regions(self._table)
        self._addresses, self._contexts, self._nodes = np.zeros((3, 1 << CACHE_BITS), np.int64)

    def node(self, mappings: Mappings, address: int, arrival: int) -> int:
        found = locate(mappings, address, arrival)
        return self._tables[self._table(found[0]) + arrival][found[1]] if found else NOWHERE

    def enter(self, spaces: Sequence[Mappings]) -> Ints:
        """Say which address spaces the next lookups are in, and return the context of each."""
        self._regions.enter(spaces)
        contexts = np.array([space.age * ARRIVALS for space in spaces], np.int64)
        self._order = contexts.argsort()
        self._sorted = contexts.take(self._order)
        return contexts

    def lookup(self, contexts: Ints, addresses: Ints) -> Ints:
        slots = contexts * _FIBONACCI
        slots += addresses
        slots *= _FIBONACCI
        slots >>= 64 - CACHE_BITS
        slots &= (1 << CACHE_BITS) - 1
        nodes: Ints = self._nodes.take(slots)
        stale = self._addresses.take(slots) != addresses
        stale |= self._contexts.take(slots) != contexts
        misses = stale.nonzero()[0]
        if len(misses):
            contexts, addresses, slots = contexts.take(misses), addresses.take(misses), slots.take(misses)
            nodes[misses] = self._nodes[slots] = self._search(contexts, addresses.view(np.uint64))
            self._addresses[slots] = addresses
            self._contexts[slots] = contexts
        return nodes

    def _search(self, contexts: Ints, addresses: Ints) -> Ints:
        space = self._order.take(self._sorted.searchsorted(contexts, "right") - 1)
        tables, offsets = self._regions.search(space, addresses, contexts & ARRIVALS - 1)
        mapped = tables != OUTSIDE
        nodes = np.full(len(addresses), NOWHERE)
        nodes[mapped] = self._by_offset(tables[mapped], offsets[mapped].view(np.uint64))
        return nodes

    def _by_offset(self, tables: Ints, offsets: Ints) -> Ints:
        def ask(question: Any, tables: Ints, offsets: Ints, *default: Any) -> Ints:
            answers = map(
                question, map(self._tables.__getitem__, tables.tolist()), offsets.tolist(), *default
            )
            return np.fromiter(answers, np.int64, len(tables))

        if len(tables) < FEWEST_FOR_NUMPY:
            return ask(getitem, tables, offsets)
        nodes = ask(dict.get, tables, offsets, repeat(-1))
        new = (nodes < 0).nonzero()[0]
        if len(new):
            tables, offsets = tables.take(new), offsets.take(new)
            for table in (np.bincount(tables) >= FEWEST_FOR_NUMPY).nonzero()[0].tolist():
                self._tables[table].prepare(offsets[tables == table])
            nodes[new] = ask(getitem, tables, offsets)
        return nodes

    def _table(self, module: Module) -> int:
        first = self._first_table.get(module)
        if first is None:
            first = self._first_table[module] = len(self._tables)
            self._tables += [_Nodes(self._resolver, module, arrival) for arrival in range(ARRIVALS)]
        return first
