"""The mapping and the symbol at single addresses, such as a sample's ip or the ends of a branch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from pyunwind.binary.module import Kind
from pyunwind.perfdata.constants import Misc

if TYPE_CHECKING:
    from pyunwind.binary.mappings import Mapping, Mappings
    from pyunwind.binary.module import Module, Symbol
    from pyunwind.perfdata.batch import Batch


def dso_name(module: Module) -> str:
    """Return a module's path, but as perf does, `[name]` for a kernel module without a build id."""
    if module.kind != Kind.KERNEL or module.build_id or ".ko" not in module.path:
        return module.path
    return f"[{module.path.rpartition('/')[2].partition('.ko')[0].replace('-', '_')}]"


class Place(NamedTuple):
    module: Module
    offset: int
    mapping: Mapping | None
    """None for generated code that only its map file tells of."""
    symbol: Symbol | None

    def source_line(self) -> tuple[str | None, int]:
        """Return the innermost source file and line, or (None, 0)."""
        [lines] = self.module.lines([self.offset])
        return (lines[0].file, lines[0].line or 0) if lines else (None, 0)

    def source_code(self) -> tuple[str | None, int, str | None]:
        """Return `source_line`, and that line's text if the file is on this machine."""
        import linecache
        import os

        file, line = self.source_line()
        text = linecache.getline(file, line) if file and os.path.isfile(file) else ""
        return file, line, text.rstrip("\n") if text else None


class Places:
    """Looks each address up once per address space."""

    def __init__(self) -> None:
        self._known: WeakKeyDictionary[Mappings, dict[int, Place | None]] = WeakKeyDictionary()

    def of_samples(self, batch: Batch) -> list[Place | None]:
        """Return the place of each sample's ip; a guest's has none."""
        found = np.full(len(batch), None, object)
        space = np.where(batch.cpumode == Misc.USER, batch.space, -1)
        space[batch.cpumode == Misc.KERNEL] = len(batch.spaces)
        order = np.argsort(space, kind="stable")
        spaces = [*batch.spaces, batch.kernel]
        for rows in np.split(order, np.flatnonzero(np.diff(space[order])) + 1):
            if len(rows) and space[rows[0]] >= 0:
                places = self.find(spaces[space[rows[0]]], batch.ip[rows].view(np.uint64).tolist())
                found[rows] = np.fromiter(places, object, len(rows))
        return list(found.tolist())

    def find(self, space: Mappings, addresses: list[int]) -> Iterable[Place | None]:
        """Return the place of each address."""
        known = self._known.setdefault(space, {})
        new: dict[Module, dict[int, int]] = defaultdict(dict)
        for address in set(addresses).difference(known):
            known[address] = None
            if located := space.locate(address):
                new[located[0]][address] = located[1]
        for module, offsets in new.items():
            symbols = module.symbols(list(offsets.values()))
            for (address, offset), symbol in zip(offsets.items(), symbols, strict=True):
                known[address] = Place(module, offset, space.find(address), symbol)
        return map(known.__getitem__, addresses)
