"""The executable memory of one process."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from pyunwind.binary.module import Module
from pyunwind.columnar.arrays import ADDRESS_MASK

NO_CODE = Module("")
"""As the module of a change: the range is unmapped, or holds data."""

AGE_BITS = 25
"""Each layout has its own ages, which differ only in so many bits. It uses the lower half of them."""
_first_ages = count(1 << AGE_BITS, 1 << AGE_BITS)


class Mapping(NamedTuple):
    """A range of addresses, which holds a module from its `offset` on."""

    start: int
    end: int
    offset: int
    module: Module | None
    """None for anonymous memory, whose code is `Mappings.jit`'s."""


class Layout:
    """Mappings, sorted and disjoint, each with the age that the layout had once it was added.

    A program that loads 5,000 libraries is sampled in as many states. They all share one layout,
    which can therefore only be added to.
    """

    __slots__ = ("age", "births", "items", "starts")

    def __init__(self, items: list[Mapping]) -> None:
        self.age = next(_first_ages)
        self.items = items
        self.starts = [item.start for item in items]
        self.births = [self.age] * len(items)

    def overlapping(self, start: int, end: int) -> slice:
        """Return the part of `items` that touches the range."""
        first = bisect_right(self.starts, start)
        if first and self.items[first - 1].end > start:
            first -= 1
        return slice(first, bisect_left(self.starts, end, first))

    def replace(self, new: Mapping) -> None:
        """Put a mapping in place of what lies in its range, which is not nothing."""
        part = self.overlapping(new.start, new.end)
        low, high = self.items[part.start], self.items[part.stop - 1]
        pieces = [] if new.module is NO_CODE else [new]
        if low.start < new.start:
            pieces.insert(0, low._replace(end=new.start))
        if high.end > new.end:
            pieces.append(high._replace(start=new.end, offset=high.offset + new.end - high.start))
        self.items[part] = pieces
        self.starts[part] = [piece.start for piece in pieces]
        self.births[part] = [self.age] * len(pieces)


class Mappings:
    """Those of `layout` that were born by `age`, which tells this state from all others. It never changes."""

    __slots__ = ("__weakref__", "age", "end", "jit", "layout")

    def __init__(self, jit: Module, layout: Layout | None = None) -> None:
        self.jit = jit
        """The process's generated code. Its symbols count as executable even where nothing is mapped."""
        self.layout = layout = layout or Layout([])
        self.age = layout.age
        self.end = layout.items[-1].end if layout.items else 0
        """Of the highest mapping, or 0 if there is none."""

    @property
    def items(self) -> list[Mapping]:
        """All the mappings, in order."""
        layout = self.layout
        if self.age == layout.age:
            return layout.items.copy()
        return [item for item, birth in zip(layout.items, layout.births, strict=True) if birth <= self.age]

    def after(self, changes: Iterable[Mapping]) -> Mappings:
        """Return the state once each change has replaced what lay in its range, as mmap(MAP_FIXED) does."""
        layout = self.layout if self.age == self.layout.age else Layout(self.items)
        for new in changes:
            start, end, _, module = new
            index = bisect_left(layout.starts, end)
            if index and layout.items[index - 1].end > start:
                if not _repeats(new, layout.items[layout.overlapping(start, end)]):
                    layout = Layout(layout.items.copy()) if layout is self.layout else layout
                    layout.replace(new)
            elif module is not NO_CODE:
                layout.age += 1
                layout.items.insert(index, new)
                layout.starts.insert(index, start)
                layout.births.insert(index, layout.age)
        return self if layout.age == self.age else Mappings(self.jit, layout)

    def find(self, address: int) -> Mapping | None:
        """Return the mapping that holds an address."""
        layout = self.layout
        index = bisect_right(layout.starts, address) - 1
        if index >= 0 and address < layout.items[index].end and layout.births[index] <= self.age:
            return layout.items[index]
        return None

    def locate(self, address: int) -> tuple[Module, int] | None:
        """Return the module at a runtime address and the offset in it, or None outside executable memory."""
        mapping = self.find(address)
        if mapping and mapping.module:
            return mapping.module, address - mapping.start + mapping.offset & ADDRESS_MASK
        # Every walk ends at address 0, which is no reason to look for each process's map file.
        return (self.jit, address) if mapping or (address and self.jit.symbol(address)) else None


def _repeats(new: Mapping, covered: list[Mapping]) -> bool:
    """Tell whether every address of the new mapping already means the same."""
    reached = new.start
    for old in covered:
        moved = new.module and old.start - old.offset != new.start - new.offset
        if old.start > reached or old.module is not new.module or moved:
            return False
        reached = old.end
    return reached >= new.end
