"""From runtime addresses to nodes, for many frames of many processes at once."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from operator import getitem
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from pyunwind.walk.plan import ARRIVALS, EXACT
from pyunwind.walk.sites import NOWHERE

if TYPE_CHECKING:
    from pyunwind.arrays import Ints
    from pyunwind.binary.mappings import Mappings
    from pyunwind.binary.module import Module

CACHE_BITS = 17
_FIBONACCI = 0x1E3779B97F4A7C15
_WORD = (1 << 64) - 1

FEWEST_FOR_NUMPY = 12
"""Fewer new addresses in a module are resolved faster one by one."""


class Resolver(Protocol):
    def node(self, module: Module, offset: int, arrival: int) -> int: ...

    def nodes(self, module: Module, offsets: Ints, arrival: int) -> tuple[Ints, Ints]:
        """Resolve as many of the offsets as is quick. Return those, and their nodes."""


def locate(mappings: Mappings, address: int, arrival: int) -> tuple[Module, int] | None:
    """Like `Mappings.locate`, but a call may be the last instruction of its mapping."""
    found = mappings.locate(address)
    if found is None and arrival != EXACT and address and (before := mappings.locate(address - 1)):
        return before[0], before[1] + 1
    return found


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
        self._known: WeakKeyDictionary[Mappings, tuple[int, Ints]] = WeakKeyDictionary()
        self._last_context = 0
        self._addresses, self._contexts, self._nodes = np.zeros((3, 1 << CACHE_BITS), np.int64)

    def node(self, mappings: Mappings, address: int, arrival: int) -> int:
        found = locate(mappings, address, arrival)
        return self._tables[self._table(found[0]) + arrival][found[1]] if found else NOWHERE

    def enter(self, spaces: Sequence[Mappings]) -> Ints:
        """Say which address spaces the next lookups are in, and return the context of each."""
        described = [self._known.get(space) or self._describe(space) for space in spaces]
        contexts = np.array([context for context, _ in described], np.int64)
        order = np.argsort(contexts).tolist()
        self._spaces = [spaces[index] for index in order]
        self._space_contexts = contexts[order]
        # One sorted table serves all spaces. Addresses are too wide to share a key with the space's
        # number, so they are replaced by their rank among all the starts.
        rows = np.concatenate([np.zeros((1, 4), np.uint64), *(described[index][1] for index in order)])
        self._row_space = np.repeat(np.arange(-1, len(order)), [1, *(len(described[i][1]) for i in order)])
        starts, self._lasts, self._shifts, tables = np.ascontiguousarray(rows.T)
        self._row_table = tables.view(np.int64)
        self._starts = np.sort(starts)
        self._keys = self._key(self._row_space, starts)
        return contexts

    def lookup(self, contexts: Ints, addresses: Ints) -> Ints:
        slots = contexts << 40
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
        space = self._space_contexts.searchsorted(contexts, "right") - 1
        arrival = contexts - self._space_contexts.take(space)
        row = self._keys.searchsorted(self._key(space, addresses), "right") - 1
        mapped = (self._row_space.take(row) == space) & (addresses <= self._lasts.take(row))
        nodes = np.empty(len(addresses), np.int64)
        nodes[mapped] = self._by_offset(
            (self._row_table.take(row) + arrival)[mapped], (addresses + self._shifts.take(row))[mapped]
        )
        for index in (~mapped).nonzero()[0].tolist():
            nodes[index] = self.node(self._spaces[space[index]], int(addresses[index]), int(arrival[index]))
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

    def _key(self, space: Ints, addresses: Ints) -> Ints:
        key: Ints = (space << 32) + self._starts.searchsorted(addresses, "right")
        return key

    def _describe(self, space: Mappings) -> tuple[int, Ints]:
        rows = [
            (
                start,
                min(end - 1, _WORD),
                offset - start & _WORD if module else 0,
                self._table(module or space.jit),
            )
            for start, end, offset, module in space.items
        ]
        self._last_context += ARRIVALS
        self._known[space] = self._last_context, np.array(rows, np.uint64).reshape(-1, 4)
        return self._known[space]

    def _table(self, module: Module) -> int:
        first = self._first_table.get(module)
        if first is None:
            first = self._first_table[module] = len(self._tables)
            self._tables += [_Nodes(self._resolver, module, arrival) for arrival in range(ARRIVALS)]
        return first
