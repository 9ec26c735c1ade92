"""The kernel's executable memory through time. Modules and BPF programs reuse each other's addresses."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.kernel import KERNEL
from pyunwind.binary.mappings import NO_CODE, Mapping, Mappings
from pyunwind.binary.module import UNKNOWN_NAME, Kind, Module, Symbol
from pyunwind.binary.symbol_table import SymbolTable
from pyunwind.columnar.arrays import ADDRESS_MASK, differs_from_previous, unsigned
from pyunwind.columnar.strings import c_string
from pyunwind.perfdata.mmaps import recorded_id

if TYPE_CHECKING:
    from pyunwind.binary.finding.finder import FileFinder
    from pyunwind.columnar.arrays import Ints
    from pyunwind.perfdata.header import Header

_UNREGISTER = 1
"""PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER"""


class _GeneratedFunction(Module):
    """A BPF program or a trampoline. Only the recording knows its name."""

    kind = Kind.KERNEL

    def __init__(self, symbol: Symbol) -> None:
        super().__init__(symbol.name)
        self._symbol = symbol

    @cached_property
    def _table(self) -> SymbolTable:
        name, start, end, binding = self._symbol
        return SymbolTable(unsigned([start]), unsigned([end]), lambda _: ([name], [binding]))

    def symbol_tables(self) -> list[SymbolTable]:
        return [self._table]


class KernelCode:
    def __init__(self, header: Header, files: FileFinder) -> None:
        self._header, self._files = header, files
        self.latest = Mappings(Module(UNKNOWN_NAME))
        """At the end of the last batch."""
        self._earlier = self.latest
        self._rows = np.zeros(0, np.int64)
        self._changes: list[Mapping] = []

    def mapped(
        self, name: bytes, misc: int, start: int, size: int, offset: int, file: bytes = b""
    ) -> Mapping:
        """Return the change that an MMAP or MMAP2 record makes."""
        path, end = c_string(name), min(start + size, ADDRESS_MASK)
        build_id = recorded_id(self._header, KERNEL if path.startswith(KERNEL) else path, misc, file)
        code = self._files.kernel_module(path, start=start, end=end, offset=offset, build_id=build_id)
        return Mapping(start, end, start, code)

    @staticmethod
    def generated(name: bytes, start: int, size: int, flags: int) -> Mapping:
        """Return the change that a KSYMBOL record makes."""
        end = min(start + size, ADDRESS_MASK)
        code = NO_CODE if flags & _UNREGISTER else _GeneratedFunction(Symbol(c_string(name), start, end))
        return Mapping(start, end, start, code)

    def play(self, rows: Ints, changes: list[Mapping]) -> None:
        """Make a batch's changes, which are in the order of their rows."""
        self._earlier, self._rows, self._changes = self.latest, rows, changes
        self.latest = self.latest.after(changes)

    def states_at(self, rows: Ints) -> tuple[Ints, list[Mappings]]:
        """Return the states at some ascending rows of the last batch, and which of them each row has."""
        counts = self._rows.searchsorted(rows)
        is_first = differs_from_previous(counts)
        states, state, done = [], self._earlier, 0
        for count in counts[is_first].tolist():
            state = self.latest if count == len(self._changes) else state.after(self._changes[done:count])
            states.append(state)
            done = count
        return is_first.cumsum() - 1, states
