"""A module that is an ELF file."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from pyunwind.binary.compression import decompress
from pyunwind.binary.elf import Elf
from pyunwind.binary.elf_symbols import ElfSymbols, SymbolSection
from pyunwind.binary.module import Function, Module, Symbol
from pyunwind.binary.search import Search, Wanted
from pyunwind.errors import FormatError
from pyunwind.rule import Stop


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
        full = (
            _table(elf, ".symtab") or _table(self.debug_elf, ".symtab") or _table(_mini_debug(elf), ".symtab")
        )
        return ElfSymbols(elf, full + _table(elf, ".dynsym"))

    def symbols(self, offsets: Sequence[int]) -> list[Symbol | None]:
        return self._symbols.table.symbols(offsets) if self._symbols else super().symbols(offsets)

    def function(self, offset: int) -> Function | None:
        return self._symbols.function(offset) if self._symbols else None

    def offset_of(self, name: str) -> int | None:
        return self._symbols.offset_of(name) if self._symbols else None


def _table(elf: Elf | None, name: str) -> list[SymbolSection]:
    with suppress(FormatError):
        if elf and (section := elf.section(name)):
            return [SymbolSection(elf, section)]
    return []


def _mini_debug(elf: Elf) -> Elf | None:
    """Unpack MiniDebugInfo: an xz-compressed ELF file with the symbols that .dynsym lacks."""
    with suppress(FormatError):
        if section := elf.section(".gnu_debugdata"):
            return Elf(decompress("xz", elf.contents(section)))
    return None
