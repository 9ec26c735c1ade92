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


class Layout:
    """Mappings, sorted and disjoint, each with the age that the layout had once it was added.

    A program that loads 5,000 libraries is sampled in as many states. They all share one layout.
    """

    __slots__ = ("__weakref__", "age", "births", "is_shared", "items", "starts")

    def __init__(self, items: list[Mapping]) -> None:
        self.items = items
        self.starts = [item.start for item in items]
        self.births = [0] * len(items)
        self.age = 0
        self.is_shared = False
        """If so, it can only be added to."""

    def overlapping(self, start: int, end: int) -> slice:
        """Return the part of `items` that touches the range."""
        first = bisect_right(self.starts, start)
        if first and self.items[first - 1].end > start:
            first -= 1
        return slice(first, max(first, bisect_left(self.starts, end)))


class Mappings:
    """Those of `layout` that were born by `age`. Results are cached per object: change only a new copy."""

    __slots__ = ("__weakref__", "age", "end", "jit", "layout")

    def __init__(self, jit: Module, layout: Layout | None = None) -> None:
        self.jit = jit
        """The process's generated code. Its symbols count as executable even where nothing is mapped."""
        self.layout = layout or Layout([])
        self.age = 0
        self.end = 0
        """Of the highest mapping, or 0 if there is none."""

    @property
    def items(self) -> list[Mapping]:
        """All the mappings, in order."""
        return self._born(slice(None))

    def _born(self, part: slice) -> list[Mapping]:
        layout = self.layout
        if self.age == layout.age:
            return layout.items[part]
        pairs = zip(layout.items[part], layout.births[part], strict=True)
        return [item for item, birth in pairs if birth <= self.age]

    def copy(self, jit: Module | None = None) -> Mappings:
        # Results are also cached per layout, and depend on whose generated code it has.
        if jit:
            twin = Mappings(jit, Layout(self.items))
        else:
            twin = Mappings(self.jit, self.layout)
            twin.age, self.layout.is_shared = self.age, True
        twin.end = self.end
        return twin

    def covered(self, start: int, end: int) -> list[Mapping]:
        """Return the mappings that touch a range."""
        return self._born(self.layout.overlapping(start, end))

    def replace(self, start: int, end: int, mapping: Mapping | None) -> None:
        """Put `mapping`, or nothing, in place of what lies in the range, as mmap(MAP_FIXED) does."""
        layout = self.layout
        part = layout.overlapping(start, end)
        if layout.is_shared and (self.age < layout.age or part.start < part.stop):
            layout = self.layout = Layout(self.items)
            part = layout.overlapping(start, end)
        old = layout.items[part]
        new = [mapping] if mapping else []
        if old and old[0].start < start:
            new.insert(0, old[0]._replace(end=start))
        if old and old[-1].end > end:
            new.append(old[-1]._replace(start=end, offset=old[-1].offset + end - old[-1].start))
        self.age = layout.age = layout.age + 1
        layout.items[part] = new
        layout.starts[part] = [item.start for item in new]
        layout.births[part] = [self.age] * len(new)
        self.end = layout.items[-1].end if layout.items else 0

    def find(self, address: int) -> Mapping | None:
        layout = self.layout
        index = bisect_right(layout.starts, address) - 1
        if index >= 0 and address < layout.items[index].end and layout.births[index] <= self.age:
            return layout.items[index]
        return None

    def locate(self, address: int) -> tuple[Module, int] | None:
        """Return the module at a runtime address and the offset in it, or None outside executable memory."""
        mapping = self.find(address)
        if mapping and mapping.module:
            return mapping.module, address - mapping.start + mapping.offset
        # Every walk ends at address 0, which is no reason to look for each process's map file.
        return (self.jit, address) if mapping or (address and self.jit.symbols([address])[0]) else None
