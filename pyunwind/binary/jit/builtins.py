"""Naming V8's builtins in a stripped file, such as Debian's libnode.so, from the list that V8 writes.

They have no unwind tables, and their instructions can be followed only with their names and bounds.
"""

from __future__ import annotations

from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.jit.listing import V8_BUILTIN, V8_HANDLER
from pyunwind.binary.mappings import Mapping
from pyunwind.binary.module import Module
from pyunwind.binary.symbol_table import GLOBAL, SymbolTable
from pyunwind.columnar.arrays import pick

if TYPE_CHECKING:
    from pyunwind.binary.elf.file import Elf
    from pyunwind.binary.jit.listing import Listing
    from pyunwind.binary.mappings import Mappings
    from pyunwind.binary.module import Functions
    from pyunwind.columnar.arrays import Ints

SYMBOL_PREFIX = "Builtins_"


def _symbol_name(listed: str) -> str:
    """Spell a name as an unstripped file does: BytecodeHandler:Ldar.Wide is Builtins_LdarWideHandler."""
    return (
        SYMBOL_PREFIX + listed.partition(":")[2].replace(".", "") + "Handler" * listed.startswith(V8_HANDLER)
    )


class _Named(Module):
    """A file, with its builtins for symbols. `bias` is the listed address of its offset 0."""

    def __init__(self, file: Module, listing: Listing, bias: int) -> None:
        super().__init__(file.path, file.build_id)
        self._file, self.attempts = file, file.attempts
        listed = map(listing.name, range(len(listing.ranges)))
        self._names = [
            *map(_symbol_name, takewhile(lambda name: name.startswith((V8_BUILTIN, V8_HANDLER)), listed))
        ]
        bounds = np.array([listing.ranges.starts, listing.ranges.ends])[:, : len(self._names)] - bias
        self.start, self.end = int(bounds.min()), int(bounds.max())
        starts, ends = bounds.view(np.uint64)
        self._table = SymbolTable(starts, ends, self._name)

    def _name(self, rows: Ints) -> tuple[list[str], list[int]]:
        return pick(self._names, rows), [GLOBAL] * len(rows)

    @property
    def elf(self) -> Elf | None:
        return self._file.elf

    def symbol_tables(self) -> list[Functions]:
        return [self._table]


class Builtins:
    """One process's list serves for the others that run the same file."""

    def __init__(self) -> None:
        self._named: dict[Module, _Named | None] = {}

    def named(self, space: Mappings, listing: Listing) -> Mappings:
        """Return the address space in which the builtins have names. V8 may map them a second time."""
        first = listing.ranges.starts.item(0)
        if not (mapping := space.find(first)) or not (file := mapping.module) or not file.elf:
            return space
        if file not in self._named:
            bias = mapping.start - mapping.offset
            symbol = file.symbol(first - bias)
            is_stripped = not (symbol and symbol.name.startswith(SYMBOL_PREFIX))
            self._named[file] = _Named(file, listing, bias) if is_stripped else None
        if not (named := self._named[file]):
            return space
        return space.after(part for one in space.items if one.module is file and (part := _part(one, named)))


def _part(mapping: Mapping, named: _Named) -> Mapping | None:
    bias = mapping.start - mapping.offset
    start, end = max(mapping.start, bias + named.start), min(mapping.end, bias + named.end)
    return Mapping(start, end, start - bias, named) if start < end else None
