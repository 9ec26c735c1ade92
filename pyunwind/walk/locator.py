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
    from pyunwind.binary.mappings import Layout, Mappings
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
        self._known: WeakKeyDictionary[Mappings, int] = WeakKeyDictionary()
        self._described: WeakKeyDictionary[Layout, tuple[int, Ints]] = WeakKeyDictionary()
        self._last_context = 0
        self._addresses, self._contexts, self._nodes = np.zeros((3, 1 << CACHE_BITS), np.int64)

    def node(self, mappings: Mappings, address: int, arrival: int) -> int:
        found = locate(mappings, address, arrival)
        return self._tables[self._table(found[0]) + arrival][found[1]] if found else NOWHERE

    def enter(self, spaces: Sequence[Mappings]) -> Ints:
        """Say which address spaces the next lookups are in, and return the context of each."""
        contexts = np.array([self._known.get(space) or self._admit(space) for space in spaces], np.int64)
        order = np.argsort(contexts)
        self._spaces = [spaces[index] for index in order.tolist()]
        self._space_contexts = contexts[order]
        layouts = {space.layout: space.jit for space in spaces}
        numbers = {layout: number for number, layout in enumerate(layouts)}
        pairs = [(numbers[space.layout], space.age) for space in self._spaces]
        self._space_layout, self._space_age = np.array(pairs, np.int64).reshape(-1, 2).T.copy()
        described = [self._describe(*pair) for pair in layouts.items()]
        # One sorted table serves all layouts. Addresses are too wide to share a key with the layout's
        # number, so they are replaced by their rank among all the starts.
        rows = np.concatenate([np.zeros((1, 5), np.uint64), *described])
        self._row_layout = np.repeat(np.arange(-1, len(described)), [1, *map(len, described)])
        starts, self._lasts, self._shifts, tables, births = np.ascontiguousarray(rows.T)
        self._row_table, self._row_birth = tables.view(np.int64), births.view(np.int64)
        self._starts = np.sort(starts)
        self._keys = self._key(self._row_layout, starts)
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
        layout = self._space_layout.take(space)
        row = self._keys.searchsorted(self._key(layout, addresses), "right") - 1
        mapped = (self._row_layout.take(row) == layout) & (addresses <= self._lasts.take(row))
        mapped &= self._row_birth.take(row) <= self._space_age.take(space)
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

    def _key(self, layout: Ints, addresses: Ints) -> Ints:
        key: Ints = (layout << 32) + self._starts.searchsorted(addresses, "right")
        return key

    def _admit(self, space: Mappings) -> int:
        self._known[space] = self._last_context = self._last_context + ARRIVALS
        return self._last_context

    def _describe(self, layout: Layout, jit: Module) -> Ints:
        age, table = self._described.get(layout) or (-1, None)
        if table is None or age != layout.age:
            rows = [
                (
                    start,
                    min(end - 1, _WORD),
                    offset - start & _WORD if module else 0,
                    self._table(module or jit),
                    birth,
                )
                for (start, end, offset, module), birth in zip(layout.items, layout.births, strict=True)
            ]
            table = np.array(rows, np.uint64).reshape(-1, 5)
            self._described[layout] = layout.age, table
        return table

    def _table(self, module: Module) -> int:
        first = self._first_table.get(module)
        if first is None:
            first = self._first_table[module] = len(self._tables)
            self._tables += [_Nodes(self._resolver, module, arrival) for arrival in range(ARRIVALS)]
        return first
