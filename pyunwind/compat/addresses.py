"""The mapping and the symbol at single addresses, such as a sample's ip or the ends of a branch."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from pyunwind.binary.module import NO_LINE, Kind
from pyunwind.columnar.arrays import ADDRESS_MASK
from pyunwind.outputs.script.details import source_text
from pyunwind.perfdata.constants import Misc

if TYPE_CHECKING:
    from pyunwind.binary.mappings import Mapping, Mappings
    from pyunwind.binary.module import Line, Module, Symbol
    from pyunwind.perfdata.batch import Batch


T = TypeVar("T")


def dso_name(module: Module) -> str:
    """Return a module's path, but as perf does, `[name]` for a kernel module without a build id."""
    if module.kind != Kind.KERNEL or module.build_id or ".ko" not in module.path:
        return module.path
    return f"[{module.path.rpartition('/')[2].partition('.ko')[0].replace('-', '_')}]"


class CodeAddress(NamedTuple):
    module: Module
    offset: int
    mapping: Mapping | None
    """None for generated code that only its map file tells of."""
    symbol: Symbol | None


def innermost_lines(places: list[CodeAddress]) -> list[Line]:
    """Return the source line of each of one module's places."""
    found = places[0].module.lines([place.offset for place in places])
    return [lines[0] if lines else NO_LINE for lines in found]


def source_code(line: Line) -> tuple[str | None, int, str | None]:
    """Return the file, the line's number, and its text if the file is on this machine."""
    file, number = line.file, line.line or 0
    return file, number, source_text(file, number)


class AddressBook(Generic[T]):
    """Looks each address up once per address space, and keeps what `describe` makes of it."""

    def __init__(self, describe: Callable[[list[CodeAddress]], Iterable[T]]) -> None:
        self._describe = describe
        """Takes places in one mapping."""
        self._known: WeakKeyDictionary[Mappings, dict[int, T | None]] = WeakKeyDictionary()

    def of_samples(self, batch: Batch) -> list[T | None]:
        """Describe each sample's ip; a guest's is not known."""
        found = np.full(len(batch), None, object)
        space = np.where(batch.cpumode == Misc.USER, batch.space, -1)
        space = np.where(batch.cpumode == Misc.KERNEL, len(batch.spaces) + batch.kernel_space, space)
        spaces = [*batch.spaces, *batch.kernel_spaces]
        order = np.argsort(space, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(space[order])) + 1):
            if len(rows) and space[rows[0]] >= 0:
                places = self.find(spaces[space[rows[0]]], batch.ip[rows].view(np.uint64).tolist())
                found[rows] = np.fromiter(places, object, len(rows))
        return list(found.tolist())

    def find(self, space: Mappings, addresses: list[int]) -> Iterable[T | None]:
        """Describe each address that is in executable memory."""
        known = self._known.setdefault(space, {})
        new, start = sorted(set(addresses).difference(known)), 0
        while start < len(new):
            mapping, located = space.find(new[start]), space.locate(new[start])
            run = new[start : bisect_left(new, mapping.end) if mapping else start + 1]
            start += len(run)
            if not located:
                known[run[0]] = None
                continue
            module, shift = located[0], located[1] - run[0]
            offsets = [(address + shift) & ADDRESS_MASK for address in run]
            rows = zip(repeat(module), offsets, repeat(mapping), module.symbols(offsets))
            known.update(
                zip(run, self._describe(list(map(tuple.__new__, repeat(CodeAddress), rows))), strict=True)
            )
        return map(known.__getitem__, addresses)
