"""A module that is an ELF file."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.compression import decompress
from pyunwind.binary.elf import Elf
from pyunwind.binary.elf_symbols import ElfSymbols, code_table, symbol_section
from pyunwind.binary.gopclntab import GoFunctions
from pyunwind.binary.module import Function, Functions, Line, Module
from pyunwind.binary.plt import plt_tables
from pyunwind.binary.search import Search, Wanted
from pyunwind.binary.symbols import SymbolTable
from pyunwind.errors import FormatError, RecordingWarning
from pyunwind.rule import Stop

if TYPE_CHECKING:
    from pyunwind.binary.dwarf.scopes import DebugInfo


class FileModule(Module):
    """A program, a library or the vdso."""

    def __init__(self, wanted: Wanted, search: Search) -> None:
        super().__init__(wanted.path, wanted.build_id)
        self.wanted = wanted
        self._search = search

    @cached_property
    def _found(self) -> Elf | Stop:
        self.attempts.clear()
        return self._search.binary(self.wanted, self.attempts)

    @cached_property
    def elf(self) -> Elf | None:
        return self._found if isinstance(self._found, Elf) else None

    @property
    def problem(self) -> Stop:
        return self._found if isinstance(self._found, Stop) else Stop.BINARY_MISSING

    @cached_property
    def debug_elf(self) -> Elf | None:
        if not self.elf or (self.elf.section(".debug_info") and self.elf.section(".symtab")):
            return None
        return self._search.debug_file(self.path, self.elf, self.attempts)

    @cached_property
    def _symbols(self) -> ElfSymbols | None:
        elf = self.elf
        if not elf:
            return None
        full = symbol_section(elf, ".symtab") or symbol_section(self.debug_elf, ".symtab")
        full = full or symbol_section(_mini_debug(elf), ".symtab")
        return ElfSymbols(elf, full + symbol_section(elf, ".dynsym"))

    @cached_property
    def _stubs(self) -> list[SymbolTable]:
        return plt_tables(self.elf, self._symbols.table) if self.elf and self._symbols else []

    @cached_property
    def _go_table(self) -> SymbolTable | None:
        """A stripped Go program still has the names that its runtime prints in tracebacks."""
        if not self.elf or self.elf.section(".symtab"):
            return None
        try:
            functions = GoFunctions.of(self.elf)
        except FormatError:
            return None
        if not functions:
            return None
        starts, sizes = (
            functions.starts.astype(np.uint64),
            (functions.ends - functions.starts).astype(np.uint64),
        )
        return code_table(self.elf, starts, sizes, lambda rows: list(map(functions.name, rows.tolist())))

    def symbol_tables(self) -> Iterator[Functions]:
        if self._symbols:
            yield self._symbols.table
            if self._go_table:
                yield self._go_table
            yield from self._stubs

    def function(self, offset: int) -> Function | None:
        return self._symbols.function(offset) if self._symbols else None

    def offset_of(self, name: str) -> int | None:
        return self._symbols.offset_of(name) if self._symbols else None

    @cached_property
    def _debug_info(self) -> DebugInfo | None:
        elf = self.elf if self.elf and self.elf.section(".debug_info") else self.debug_elf
        if not elf or not elf.section(".debug_info"):
            return None
        from pyunwind.binary.dwarf.scopes import DebugInfo

        try:
            return DebugInfo(elf, self._search.supplement(elf, self.attempts))
        except FormatError as error:
            message = f"{self.path} has no inlined frames or lines: {error}"
            warnings.warn(message, RecordingWarning, stacklevel=2)
            return None

    def _addresses(self, offsets: Sequence[int]) -> Iterable[int | None]:
        return map(self.elf.code_address, map(int, offsets)) if self.elf else ()

    def inlined(self, offsets: Sequence[int]) -> list[tuple[str, ...]]:
        if not (info := self._debug_info):
            return super().inlined(offsets)
        return [() if address is None else info.inlined(address) for address in self._addresses(offsets)]

    def lines(self, offsets: Sequence[int]) -> list[tuple[Line, ...]]:
        if not (info := self._debug_info):
            return super().lines(offsets)
        return [() if address is None else info.lines(address) for address in self._addresses(offsets)]


def _mini_debug(elf: Elf) -> Elf | None:
    """Unpack MiniDebugInfo: an xz-compressed ELF file with the symbols that .dynsym lacks."""
    with suppress(FormatError):
        if section := elf.section(".gnu_debugdata"):
            return Elf(decompress("xz", elf.contents(section)))
    return None
