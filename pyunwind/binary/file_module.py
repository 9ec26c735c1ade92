"""A module that is an ELF file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import proxy

import numpy as np

from pyunwind.binary.debuginfo.sources import Sources
from pyunwind.binary.elf.compression import decompress
from pyunwind.binary.elf.file import Elf
from pyunwind.binary.elf.gopclntab import GoFunctions
from pyunwind.binary.elf.plt import plt_tables
from pyunwind.binary.elf.symbols import ElfSymbols, code_table, symbol_section
from pyunwind.binary.finding.debug_files import DebugFiles
from pyunwind.binary.finding.search import USED, USED_FOR_DEBUG, Found, Search
from pyunwind.binary.finding.wanted import VDSO_NAMES, Wanted
from pyunwind.binary.module import Function, Functions, Line, Module
from pyunwind.binary.symbol_table import SymbolTable
from pyunwind.errors import FormatError
from pyunwind.rule import Stop

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer


class FileModule(Module):
    """A program, a library or the vdso."""

    def __init__(self, wanted: Wanted, search: Search, image: Elf | None = None) -> None:
        # The id that is listed for "[vdso]" may be that of the other word size.
        listed = wanted.listed[0] if len(set(wanted.listed)) == 1 and wanted.path not in VDSO_NAMES else ""
        super().__init__(wanted.path, wanted.build_id or listed)
        self.wanted = wanted
        self._search, self._image = search, image
        self.is_on_trial = False
        """Whether a file is in use that the samples may yet refute."""
        self._is_refuted = False

    @cached_property
    def _found(self) -> Elf | Stop:
        if self._is_refuted:
            return Stop.BINARY_CHANGED
        self.attempts.clear()
        found = Found(self._image) if self._image else self._search.binary(self.wanted, self.attempts)
        self.is_on_trial = not found.is_proven and self.wanted.inode is not None
        if found.is_listing_void:
            self.build_id = ""
        return found.file

    @cached_property
    def elf(self) -> Elf | None:
        return self._found if isinstance(self._found, Elf) else None

    @cached_property
    def raw(self) -> Buffer | None:
        is_missing = self._found is Stop.BINARY_MISSING
        return self._search.raw_code(self.wanted, self.attempts) if is_missing else None

    @property
    def problem(self) -> Stop:
        if self.raw is not None:
            return Stop.NO_UNWIND_INFO
        return self._found if isinstance(self._found, Stop) else Stop.BINARY_MISSING

    def refute(self) -> Module:
        """Give up a file that the samples contradict. Return a module for its place that no cache knows."""
        reason = "has code that the samples contradict"
        found = next((one.path for one in self.attempts if one.outcome == USED), self.path)
        self._search.warn(f"{self.path} is not the file that was recorded, and is not used: {found} {reason}")
        self.attempts[:] = [
            one._replace(outcome=reason) if one.outcome == USED else one
            for one in self.attempts
            if one.outcome != USED_FOR_DEBUG
        ]
        self.is_on_trial, self._is_refuted = False, True
        self.close()
        stand_in = FileModule(self.wanted, self._search)
        vars(stand_in).update(vars(self))
        return stand_in

    @cached_property
    def _debug_files(self) -> DebugFiles:
        assert self.elf
        return DebugFiles(self._search, self.wanted, self.elf, self.attempts)

    @cached_property
    def debug_elf(self) -> Elf | None:
        if not self.elf or (self.elf.section(".debug_info") and self.elf.section(".symtab")):
            return None
        return self._debug_files.separate()

    @cached_property
    def dwarf_files(self) -> tuple[Elf, Elf | None] | None:
        """The file that has the DWARF, and its dwz supplement."""
        elf = self.elf if self.elf and self.elf.section(".debug_info") else self.debug_elf
        return (elf, self._debug_files.supplement(elf)) if elf and elf.section(".debug_info") else None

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
    def _sources(self) -> Sources | None:
        if not self.elf:
            return None
        own = proxy(self)  # Without a cycle, the files are unmapped as soon as the module is dropped.
        return Sources(
            self.elf,
            self.path,
            lambda: own.dwarf_files,
            lambda name: own._debug_files.split(name, own.debug_elf),
        )

    @property
    def debug_size(self) -> int:
        return self._sources.size if self._sources else 0

    def inlined(self, offsets: Sequence[int]) -> list[tuple[str, ...]]:
        return self._sources.inlined(offsets) if self._sources else super().inlined(offsets)

    def lines(self, offsets: Sequence[int]) -> list[tuple[Line, ...]]:
        return self._sources.lines(offsets) if self._sources else super().lines(offsets)


def _mini_debug(elf: Elf) -> Elf | None:
    """Unpack MiniDebugInfo: an xz-compressed ELF file with the symbols that .dynsym lacks."""
    with suppress(FormatError):
        if section := elf.section(".gnu_debugdata"):
            return Elf(decompress("xz", elf.contents(section)))
    return None
