"""From runtime addresses to nodes, for many frames of many processes at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from pyunwind.arch.bits import signed
from pyunwind.columnar.arrays import ADDRESS_MASK, FEWEST_FOR_NUMPY, groups
from pyunwind.columnar.ranking import without_repeats
from pyunwind.walk.arrival import ARRIVALS, Arrival
from pyunwind.walk.node import NOWHERE
from pyunwind.walk.regions import OUTSIDE, Regions, locate

if TYPE_CHECKING:
    from pyunwind.binary.mappings import Mappings
    from pyunwind.binary.module import Module
    from pyunwind.columnar.arrays import Ints

CACHE_SLOTS = 1 << 17
ADDRESS, NODE = range(2)
MISSING = -1
_SCATTER = 0x2F1B
"""Odd, so that its multiples visit every context once."""


class Resolver(Protocol):
    def node(self, module: Module, offset: int, arrival: Arrival) -> int: ...

    def nodes(self, module: Module, offsets: Ints, arrival: Arrival) -> Ints: ...


class _Tables(dict["Module", int]):
    """Numbers each pair of a module and an arrival: the module's number, plus the arrival."""

    def __init__(self) -> None:
        self.modules: list[Module] = []

    def __missing__(self, module: Module) -> int:
        first = self[module] = len(self.modules)
        self.modules += [module] * ARRIVALS
        return first


class Locator:
    """A direct-mapped cache of (context, address) to node, over all nodes by module and offset.

    A context is an address space and an arrival: the number that `enter` gives, plus the arrival. The
    slot is address + context, and there are no more contexts than slots, so the address alone is its tag.
    """

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._tables = _Tables()
        self._regions = Regions(self._tables.__getitem__)
        self._nodes: defaultdict[int, dict[int, int]] = defaultdict(dict)
        """By table and offset."""
        self._contexts: WeakKeyDictionary[Mappings, int] = WeakKeyDictionary()
        self._unused = range(0)

    def node(self, mappings: Mappings, address: int, arrival: Arrival) -> int:
        found = locate(mappings, address, arrival)
        if found is None:
            return NOWHERE
        return self._node(self._tables[found[0]] + arrival, signed(found[1], 64))

    def enter(self, spaces: Sequence[Mappings]) -> Ints:
        """Say which address spaces the next lookups are in, and return the context of each."""
        if len(spaces) >= len(self._unused):
            self._start_afresh(max(CACHE_SLOTS, (2 * ARRIVALS) << len(spaces).bit_length()))
        new = [space for space in spaces if space not in self._contexts]
        self._contexts.update(zip(new, self._unused, strict=False))
        self._unused = self._unused[len(new) :]
        contexts = np.array([self._contexts[space] for space in spaces], np.int64) & (len(self._cache) - 1)
        self._space[contexts // ARRIVALS] = np.arange(len(spaces))
        self._regions.enter(spaces)
        return contexts

    def lookup(self, contexts: Ints, addresses: Ints) -> Ints:
        slots = contexts + addresses
        slots &= len(self._cache) - 1
        entries = self._cache.take(slots, axis=0)
        misses = (entries[:, ADDRESS] != addresses).nonzero()[0]
        nodes: Ints = entries[:, NODE].copy()
        if len(misses):
            kept, places = without_repeats(slots.take(misses), len(self._cache), addresses.take(misses))
            contexts, addresses, slots = (c.take(misses.take(kept)) for c in (contexts, addresses, slots))
            space, arrivals = self._space.take(contexts // ARRIVALS), contexts & (ARRIVALS - 1)
            found = self._by_offset(*self._regions.search(space, addresses, arrivals))
            nodes[misses] = found.take(places)
            self._cache[:, ADDRESS][slots], self._cache[:, NODE][slots] = addresses, found
        return nodes

    def _start_afresh(self, slots: int) -> None:
        self._cache = np.zeros((slots, 2), np.int64)
        self._cache[:, ADDRESS] = -1  # No mapping reaches the last address.
        self._space = np.zeros(slots // ARRIVALS, np.int64)
        self._contexts.clear()
        self._unused = range(0, slots * _SCATTER, ARRIVALS * _SCATTER)

    def _by_offset(self, tables: Ints, offsets: Ints) -> Ints:
        nodes = np.full(len(tables), NOWHERE)
        for table, rows in groups(tables):
            if table != OUTSIDE:
                nodes[rows] = self._nodes_in(table, offsets.take(rows))
        return nodes

    def _nodes_in(self, table: int, offsets: Ints) -> Ints | list[int]:
        if len(offsets) < FEWEST_FOR_NUMPY:
            return [self._node(table, offset) for offset in offsets.tolist()]
        known = self._nodes[table]
        own, places = np.unique(offsets, return_inverse=True)
        nodes = np.fromiter(map(known.get, own.tolist(), repeat(MISSING)), np.int64, len(own))
        new = (nodes == MISSING).nonzero()[0]
        if len(own := own.take(new)) < FEWEST_FOR_NUMPY:
            nodes[new] = [self._node(table, offset) for offset in own.tolist()]
        else:
            nodes[new] = made = self._resolver.nodes(
                self._tables.modules[table], own, Arrival(table % ARRIVALS)
            )
            known.update(zip(own.tolist(), made.tolist(), strict=True))
        return nodes.take(places)

    def _node(self, table: int, offset: int) -> int:
        """Like all columns, `offset` is signed."""
        known = self._nodes[table]
        if offset not in known:
            module, arrival = self._tables.modules[table], Arrival(table % ARRIVALS)
            known[offset] = self._resolver.node(module, offset & ADDRESS_MASK, arrival)
        return known[offset]
