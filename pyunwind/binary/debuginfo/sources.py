"""A file's inlined functions and lines, from whichever of its tables has them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from pyunwind.binary.elf.gopclntab import GoFunctions, is_go
from pyunwind.columnar.arrays import pick, unsigned
from pyunwind.errors import FormatError, RecordingWarning

if TYPE_CHECKING:
    from pyunwind.binary.debuginfo.entries import SplitFiles
    from pyunwind.binary.debuginfo.go import GoSource
    from pyunwind.binary.debuginfo.scopes import DebugInfo
    from pyunwind.binary.elf.file import Elf
    from pyunwind.binary.module import Line

T = TypeVar("T")


class Sources:
    """Go's table answers for Go code: stripping leaves it, and it needs no inflating. DWARF has the rest.

    `debug_files` gives the file that has the DWARF, and its dwz supplement. Offsets are in `elf`.
    """

    def __init__(
        self,
        elf: Elf,
        path: str,
        debug_files: Callable[[], tuple[Elf, Elf | None] | None],
        split_files: SplitFiles = lambda _: (),
    ) -> None:
        self._elf, self._path = elf, path
        self._find_debug_files, self._split_files = debug_files, split_files
        self._go_sources: dict[int, GoSource] = {}

    @cached_property
    def _debug_files(self) -> tuple[Elf, Elf | None] | None:
        return self._find_debug_files()

    @cached_property
    def _go(self) -> GoFunctions | None:
        with suppress(FormatError):
            return GoFunctions.of(self._elf)
        return None

    @cached_property
    def _dwarf(self) -> DebugInfo | None:
        if not self._debug_files:
            return None
        from pyunwind.binary.debuginfo.scopes import DebugInfo

        try:
            return DebugInfo(*self._debug_files, self._split_files)
        except FormatError as error:
            message = f"{self._path} has no inlined frames or lines: {error}"
            warnings.warn(message, RecordingWarning, stacklevel=2)
            return None

    @property
    def size(self) -> int:
        """The work that questions may take, as bytes of DWARF entries; 0 if there is nothing to ask."""
        if is_go(self._elf):
            return 1
        section = self._debug_files and self._debug_files[0].section(".debug_info")
        return section.size if section else 0

    def inlined(self, offsets: Sequence[int]) -> list[tuple[str, ...]]:
        return self._ask(offsets, lambda go, at: go.inlined(at), lambda dwarf, rest: dwarf.inlined(rest))

    def lines(self, offsets: Sequence[int]) -> list[tuple[Line, ...]]:
        return self._ask(offsets, lambda go, at: go.lines(at), lambda dwarf, rest: dwarf.lines(rest))

    def _go_source(self, functions: GoFunctions, index: int) -> GoSource:
        if index not in self._go_sources:
            from pyunwind.binary.debuginfo.go import GoSource

            self._go_sources[index] = GoSource(functions, index)
        return self._go_sources[index]

    def _ask(
        self,
        offsets: Sequence[int],
        of_go: Callable[[GoSource, int], tuple[T, ...]],
        of_dwarf: Callable[[DebugInfo, list[int]], list[tuple[T, ...]]],
    ) -> list[tuple[T, ...]]:
        """An offset outside the code gets no answer."""
        rows, addresses = self._elf.code_addresses(unsigned(offsets))
        answers: list[tuple[T, ...]] = [()]
        numbers = np.zeros(len(offsets), np.int64)
        if (go := self._go) and len(go.starts):
            functions = go.starts.searchsorted(signed := addresses.view(np.int64), "right") - 1
            in_go = np.flatnonzero((functions >= 0) & (signed < go.ends.take(functions)))
            numbers[rows.take(in_go)] = 1 + np.arange(len(in_go))
            sources = (self._go_source(go, index) for index in functions.take(in_go).tolist())
            answers += map(of_go, sources, addresses.take(in_go).tolist())
        if len(rest := np.flatnonzero(numbers.take(rows) == 0)) and self._dwarf:
            numbers[rows.take(rest)] = len(answers) + np.arange(len(rest))
            answers += of_dwarf(self._dwarf, addresses.take(rest).tolist())
        return pick(answers, numbers)
