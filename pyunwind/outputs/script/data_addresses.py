"""The file and the variable at the address of a page fault."""

from __future__ import annotations

from collections import defaultdict
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.binary.elf.symbols import data_table
from pyunwind.binary.mappings import Mapping, Mappings
from pyunwind.binary.module import UNKNOWN_NAME, Module
from pyunwind.columnar.arrays import ADDRESS_MASK, unsigned
from pyunwind.engine.side_records import MMAPS, SideRecord, side_records
from pyunwind.perfdata.constants import Record

if TYPE_CHECKING:
    from pyunwind.binary.module import Symbol
    from pyunwind.binary.symbol_table import SymbolTable
    from pyunwind.columnar.arrays import Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.header import Header


class DataAddress(NamedTuple):
    mapping: Mapping | None
    path: str
    build_id: str
    symbol: Symbol | None
    distance: int
    """From the symbol's start."""

    def text(self, fields: frozenset[str]) -> str:
        """Return what `script` prints after the address."""
        text = f" {self.symbol.name if self.symbol else UNKNOWN_NAME}" * ("sym" in fields)
        text += f"+{self.distance:#x}" * bool(text and self.symbol and "symoff" in fields)
        return text + f" ({self.path})" * ("dso" in fields)


class DataNames:
    """Follows all that processes map; unwinding follows only their code."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._empty = Mappings(Module(UNKNOWN_NAME))
        self._spaces: defaultdict[int, Mappings] = defaultdict(lambda: self._empty)
        self._table = cache(self._read_table)
        self._images = lru_cache(64)(self._list_images)

    def of(self, batch: Batch, samples: Ints) -> dict[int, DataAddress]:
        """Describe the data addresses of some samples. Call this for every batch, in order."""
        found = {}
        records = list(side_records(self._header, batch, (*MMAPS, Record.FORK, Record.COMM)))[::-1]
        for row in samples.tolist():
            while records and records[-1].time <= batch.time.item(row):
                self._follow(records.pop())
            code, address = batch.spaces[batch.space.item(row)], batch.addr.item(row) & ADDRESS_MASK
            found[row] = self._describe(batch.pid.item(row), code, address)
        while records:
            self._follow(records.pop())
        return found

    def _follow(self, record: SideRecord) -> None:
        if record.kind in MMAPS:
            pid, _, start, size, offset = record.fields[:5]
            if start < (end := min(start + size, ADDRESS_MASK)):
                # With a module of its own, a mapping is not merged with its neighbours.
                mapping = Mapping(start, end, offset, Module(record.name))
                self._spaces[pid] = self._spaces[pid].after([mapping])
        elif record.kind == Record.FORK and record.fields[0] != record.fields[1]:
            self._spaces[record.fields[0]] = self._spaces[record.fields[1]]
        elif record.is_exec:
            self._spaces.pop(record.fields[0], None)

    def _describe(self, pid: int, code: Mappings, address: int) -> DataAddress:
        mapping = self._spaces[pid].find(address)
        path = mapping.module.path if mapping and mapping.module else UNKNOWN_NAME
        build_id = next(
            (each.module.build_id for each in self._images(code).get(path, ()) if each.module), ""
        )
        return DataAddress(mapping, path, build_id, *self._symbol(code, path, address))

    def _symbol(self, code: Mappings, path: str, address: int) -> tuple[Symbol | None, int]:
        """The file's code mapping tells which build it is, and where its addresses count from."""
        if (found := code.locate(address)) and (function := found[0].symbol(found[1])):
            return function, found[1] - function.start
        for mapping in self._images(code).get(path, ()):
            if (module := mapping.module) and (elf := module.elf) and (table := self._table(module)):
                last = mapping.offset + mapping.end - mapping.start
                for segment in (each for each in elf.code_segments if mapping.offset <= each.offset < last):
                    own = address - mapping.start + mapping.offset - segment.offset + segment.address
                    if (row := table.find(unsigned([own])))[0] >= 0 and (symbol := table.describe(row)[0]):
                        return symbol, own - symbol.start
        return None, 0

    @staticmethod
    def _list_images(code: Mappings) -> dict[str, list[Mapping]]:
        images = defaultdict(list)
        for mapping in code.items:
            if mapping.module:
                images[mapping.module.path].append(mapping)
        return images

    @staticmethod
    def _read_table(module: Module) -> SymbolTable | None:
        return data_table(module.elf, module.debug_elf) if module.elf else None
