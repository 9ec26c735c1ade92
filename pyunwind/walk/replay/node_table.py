"""A dictionary from (table, offset) to node that is read and filled an array at a time."""

from __future__ import annotations

from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints

SLOTS = 1 << 19
MISSING = -1
TABLE, OFFSET, NODE = range(3)


def _slot(table: Any, offset: Any) -> Any:
    return offset + table * 0x9E37 & SLOTS - 1


class NodeTable:
    """The first key to ask for a slot keeps it. The few that come second go to a Python dictionary."""

    def __init__(self) -> None:
        self._slots = np.zeros(SLOTS, np.int32)
        """An index into `_entries`, whose first entry matches no key."""
        self._entries = np.full((3, 1024), MISSING)
        self._count = 1
        self._others: dict[tuple[int, int], int] = {}

    def get(self, table: int, offset: int) -> int:
        at = self._slots.item(_slot(table, offset))
        if self._entries.item(OFFSET, at) == offset and self._entries.item(TABLE, at) == table:
            return int(self._entries.item(NODE, at))
        return self._others.get((table, offset), MISSING)

    def put(self, table: int, offset: int, node: int) -> None:
        if self._slots.item(slot := _slot(table, offset)):
            self._others[table, offset] = node
        else:
            self._slots[slot] = at = self._grow(1)
            self._entries[:, at] = table, offset, node

    def get_many(self, tables: Ints, offsets: Ints) -> Ints:
        at = self._slots.take(_slot(tables, offsets))
        table, offset, nodes = self._entries.take(at, axis=1)
        taken = ((table != tables) | (offset != offsets)) & (at != 0)
        if len(others := taken.nonzero()[0]):
            keys = zip(tables.take(others).tolist(), offsets.take(others).tolist(), strict=True)
            nodes[others] = np.fromiter(map(self._others.get, keys, repeat(MISSING)), np.int64, len(others))
        found: Ints = nodes
        return found

    def put_many(self, table: int, offsets: Ints, nodes: Ints) -> None:
        """The offsets must be new and distinct."""
        first = self._grow(len(offsets))
        added = self._entries[:, first : self._count]
        added[TABLE], added[OFFSET], added[NODE] = table, offsets, nodes
        slots, at = _slot(table, offsets), np.arange(first, self._count)
        free = self._slots.take(slots) == 0
        self._slots[slots[free]] = at[free]
        second = (self._slots.take(slots) != at).nonzero()[0]
        keys = zip(repeat(table), offsets.take(second).tolist())
        self._others.update(zip(keys, nodes.take(second).tolist(), strict=True))

    def _grow(self, count: int) -> int:
        first = self._count
        self._count += count
        if self._count > self._entries.shape[1]:
            self._entries = np.hstack([self._entries, np.empty((3, 2 * self._count), np.int64)])
        return first
