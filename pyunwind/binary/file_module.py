"""A module that is an ELF file."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from pyunwind.binary.elf.compression import decompress
from pyunwind.binary.elf.file import Elf
from pyunwind.binary.elf.gopclntab import GoFunctions
from pyunwind.binary.elf.plt import plt_tables
from pyunwind.binary.elf.symbols import ElfSymbols, code_table, symbol_section
from pyunwind.binary.finding.search import Search, Wanted
from pyunwind.binary.module import Function, Functions, Line, Module
from pyunwind.binary.symbol_table import SymbolTable
from pyunwind.columnar.arrays import pick, unsigned
from pyunwind.errors import FormatError, RecordingWarning
from pyunwind.rule import Stop

if TYPE_CHECKING:
    from pyunwind.binary.debuginfo.scopes import DebugInfo

T = TypeVar("T")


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
    def _debug_files(self) -> tuple[Elf, Elf | None, int] | None:
        """The file with the debug information, its supplement, and the size of the entries."""
        elf = self.elf if self.elf and self.elf.section(".debug_info") else self.debug_elf
        section = elf.section(".debug_info") if elf else None
        return (elf, self._search.supplement(elf, self.attempts), section.size) if elf and section else None

    @cached_property
    def _debug_info(self) -> DebugInfo | None:
        if not self._debug_files:
            return None
        from pyunwind.binary.debuginfo.scopes import DebugInfo

        try:
            return DebugInfo(*self._debug_files[:2])
        except FormatError as error:
            message = f"{self.path} has no inlined frames or lines: {error}"
            warnings.warn(message, RecordingWarning, stacklevel=2)
            return None

    @property
    def debug_size(self) -> int:
        return self._debug_files[2] if self._debug_files else 0

    def _ask(
        self, question: Callable[[list[int]], list[tuple[T, ...]]], offsets: Sequence[int]
    ) -> list[tuple[T, ...]]:
        """Put a question about addresses. An offset outside the code gets no answer."""
        assert self.elf
        rows, addresses = self.elf.code_addresses(unsigned(offsets))
        places = np.full(len(offsets), -1)
        places[rows] = np.arange(len(rows))
        return pick([*question(addresses.tolist()), ()], places)

    def inlined(self, offsets: Sequence[int]) -> list[tuple[str, ...]]:
        return self._ask(self._debug_info.inlined, offsets) if self._debug_info else super().inlined(offsets)

    def lines(self, offsets: Sequence[int]) -> list[tuple[Line, ...]]:
        return self._ask(self._debug_info.lines, offsets) if self._debug_info else super().lines(offsets)


def _mini_debug(elf: Elf) -> Elf | None:
    """Unpack MiniDebugInfo: an xz-compressed ELF file with the symbols that .dynsym lacks."""
    with suppress(FormatError):
        if section := elf.section(".gnu_debugdata"):
            return Elf(decompress("xz", elf.contents(section)))
    return None
