"""The executable memory of one process."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from typing import NamedTuple

from pyunwind.binary.module import Module


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    module: Module | None
    """None for anonymous memory, whose code is `Mappings.jit`'s."""


class Mappings:
    """Executable mappings, sorted and disjoint. Results are cached per object: change only a new copy."""

    def __init__(self, jit: Module) -> None:
        self.jit = jit
        """The process's generated code. Its symbols count as executable even where nothing is mapped."""
        self.items: list[Mapping] = []
        self._starts: list[int] = []

    def copy(self, jit: Module | None = None) -> Mappings:
        twin = Mappings(jit or self.jit)
        twin.items, twin._starts = self.items.copy(), self._starts.copy()
        return twin

    def overlapping(self, start: int, end: int) -> slice:
        """Return the part of `items` that touches the range."""
        first = bisect_right(self._starts, start)
        if first and self.items[first - 1].end > start:
            first -= 1
        return slice(first, max(first, bisect_left(self._starts, end)))

    def replace(self, start: int, end: int, mapping: Mapping | None) -> None:
        """Put `mapping`, or nothing, in place of what lies in the range, as mmap(MAP_FIXED) does."""
        covered = self.overlapping(start, end)
        old = self.items[covered]
        new = [mapping] if mapping else []
        if old and old[0].start < start:
            new.insert(0, old[0]._replace(end=start))
        if old and old[-1].end > end:
            new.append(old[-1]._replace(start=end, offset=old[-1].offset + end - old[-1].start))
        self.items[covered] = new
        self._starts[covered] = [item.start for item in new]

    def find(self, address: int) -> Mapping | None:
        index = bisect_right(self._starts, address) - 1
        return self.items[index] if index >= 0 and address < self.items[index].end else None

    def locate(self, address: int) -> tuple[Module, int] | None:
        """Return the module at a runtime address and the offset in it, or None outside executable memory."""
        mapping = self.find(address)
        if mapping and mapping.module:
            return mapping.module, address - mapping.start + mapping.offset
        return (self.jit, address) if mapping or self.jit.symbols([address])[0] else None
