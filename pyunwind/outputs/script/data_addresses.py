"""The file and the variable at the address of a page fault."""

from __future__ import annotations

from collections import defaultdict
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from pyunwind.binary.elf.symbols import data_table
from pyunwind.binary.mappings import Mapping, Mappings
from pyunwind.binary.module import UNKNOWN_NAME, Module
from pyunwind.columnar.arrays import ADDRESS_MASK, unsigned
from pyunwind.engine.side_records import MMAPS, SideRecord
from pyunwind.perfdata.constants import Record

if TYPE_CHECKING:
    from pyunwind.binary.module import Symbol
    from pyunwind.binary.symbol_table import SymbolTable

FOLLOWED = (*MMAPS, Record.FORK, Record.COMM)


class DataNames:
    """Follows all that processes map; unwinding follows only their code."""

    def __init__(self, fields: frozenset[str]) -> None:
        self._fields = fields
        self._empty = Mappings(Module(UNKNOWN_NAME))
        self._spaces: defaultdict[int, Mappings] = defaultdict(lambda: self._empty)
        self._named = cache(Module)
        self._table = cache(self._read_table)
        self._images = lru_cache(64)(self._list_images)

    def follow(self, record: SideRecord) -> None:
        if record.kind in MMAPS:
            pid, _, start, size, offset = record.fields[:5]
            if start < (end := min(start + size, ADDRESS_MASK)):
                self._spaces[pid] = self._spaces[pid].after(
                    [Mapping(start, end, offset, self._named(record.name))]
                )
        elif record.kind == Record.FORK and record.fields[0] != record.fields[1]:
            self._spaces[record.fields[0]] = self._spaces[record.fields[1]]
        elif record.is_exec:
            self._spaces.pop(record.fields[0], None)

    def text(self, pid: int, code: Mappings, address: int) -> str:
        mapping = self._spaces[pid].find(address)
        path = mapping.module.path if mapping and mapping.module else UNKNOWN_NAME
        text = ""
        if "sym" in self._fields:
            symbol, distance = self._symbol(code, path, address)
            text += f" {symbol.name if symbol else UNKNOWN_NAME}"
            text += f"+{distance:#x}" * (symbol is not None and "symoff" in self._fields)
        return text + f" ({path})" * ("dso" in self._fields)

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
