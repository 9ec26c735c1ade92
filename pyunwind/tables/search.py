"""All of one file's unwind tables, in order of preference."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from pyunwind.binary.elf.gopclntab import GoFunctions, is_go
from pyunwind.errors import FormatError
from pyunwind.tables.cfi import CfiTable, Interpreters

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.elf.file import Elf
    from pyunwind.binary.module import Module
    from pyunwind.tables.entry import Entry, Table

PT_GNU_SFRAME = 0x6474E554


class Tables:
    """A table is opened only when those before it have nothing for an address."""

    def __init__(self, module: Module, elf: Elf, arch: Arch, interpreters: Interpreters) -> None:
        self._arch = arch
        self._interpreters = interpreters
        self._open: list[Table] = []
        self._damaged = False
        # DWARF describes every instruction. EXIDX describes only a function's body.
        self._unopened: list[Callable[[], Table | None]] = [
            lambda: CfiTable.eh_frame(elf, arch, interpreters),
            lambda: self._go(elf),
            lambda: self._debug_frame(elf),
            lambda: self._debug_frame(module.debug_elf),
            lambda: self._sframe(elf),
            lambda: self._exidx(elf),
        ]

    def find(self, address: int) -> Entry | None:
        """Return the entry for `address`. Raises FormatError if damage may be why there is none."""
        damaged = False
        for table in self._open:
            try:
                if entry := table.find(address):
                    return entry
            except FormatError:
                damaged = True
        if self._open_another():
            return self.find(address)
        if damaged or self._damaged:
            raise FormatError("an unwind table is damaged")
        return None

    def opened(self, index: int) -> Table | None:
        """Return the table that has the first word on an address that the `index` before it lack."""
        while index >= len(self._open) and self._open_another():
            pass
        return self._open[index] if index < len(self._open) else None

    def _open_another(self) -> bool:
        while self._unopened:
            try:
                if table := self._unopened.pop(0)():
                    self._open.append(table)
                    return True
            except FormatError:
                self._damaged = True
        return False

    def _go(self, elf: Elf) -> Table | None:
        # It survives stripping, and unlike Go's DWARF it marks the functions that switch stacks.
        if not is_go(elf):
            return None
        from pyunwind.tables.go import GoTable

        functions = GoFunctions.of(elf)
        return GoTable(self._arch, functions) if functions else None

    def _debug_frame(self, elf: Elf | None) -> Table | None:
        section = elf.section(".debug_frame") if elf else None
        if elf is None or section is None:
            return None
        return CfiTable(self._arch, elf.contents(section), 0, self._interpreters, debug=True).scanned()

    def _sframe(self, elf: Elf) -> Table | None:
        # A linker that writes no such segment has not merged the sections, nor fixed their addresses.
        segment = elf.segment(PT_GNU_SFRAME)
        if segment is None:
            return None
        from pyunwind.tables.sframe import SframeTable

        return SframeTable(self._arch, elf.contents(segment), segment.address)

    def _exidx(self, elf: Elf) -> Table | None:
        segment = elf.segment(self._arch.exidx_segment) if self._arch.exidx_segment else None
        if segment is None:
            return None
        from pyunwind.tables.ehabi import ExidxTable

        return ExidxTable(elf, segment)
