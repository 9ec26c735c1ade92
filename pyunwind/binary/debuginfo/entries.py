"""What the walk of the DIE tree needs from a DWARF library."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

from pyunwind.binary.elf.file import SHF_EXECINSTR, Elf

Die = TypeVar("Die")
Ranges = list[tuple[int, int]]
FileAndLine = tuple[str | None, int | None]
SplitFiles = Callable[[str], Iterable[Elf]]
"""Lists the files that may be the .dwo of a path, or for "" the program's .dwp."""

ENTRY_SECTIONS = ("info", "abbrev", "str", "str_offsets", "line_str", "addr", "ranges", "rnglists")
"""What names and address ranges take, each after ".debug_". Locations and macros are never unpacked."""
MAX_RANGES = 1 << 20
"""Of one entry. A compilation unit has at most one per function."""


def debug_section(elf: Elf, name: str) -> memoryview:
    """Return .debug_NAME, which is empty if the file has none. Raises FormatError."""
    section = elf.section(f".debug_{name}")
    contents = elf.contents(section) if section else memoryview(b"")
    return _without_dropped_code(elf, contents) if name == "line" else contents


def lowest_code_address(elf: Elf) -> int:
    """Linkers leave what describes a function that they dropped at or near address 0, over other code."""
    return min((s.address for s in elf.sections if s.flags & SHF_EXECINSTR), default=1)


def _without_dropped_code(elf: Elf, lines: memoryview) -> memoryview:
    """Move the line sequences of dropped functions past all code. Libraries sort them in among the live."""
    # DW_LNE_set_address: 0, the length, 2, then an address. gold leaves the offset in the section there.
    zeros = bytes(elf.word_size - 2)
    small = b".." + zeros if elf.byte_order == "little" else zeros + b".."
    pattern = re.compile(re.escape(bytes([0, elf.word_size + 1, 2])) + b"(%b)" % small, re.DOTALL)
    lowest, moved = lowest_code_address(elf), None
    beyond = max((s.address + s.size for s in elf.sections if s.flags & SHF_EXECINSTR), default=0)
    for found in pattern.finditer(lines):
        if int.from_bytes(found[1], elf.byte_order) < lowest and not beyond >> (8 * elf.word_size):
            moved = moved or bytearray(lines)
            moved[slice(*found.span(1))] = beyond.to_bytes(elf.word_size, elf.byte_order)
    return memoryview(moved) if moved else lines


class DieReader(Protocol[Die]):
    """A method that meets damage raises FormatError or returns what it could read."""

    def unit(self, offset: int) -> Die | None:
        """Return the root of the unit whose header is at `offset` in .debug_info."""

    def unit_offsets(self) -> Iterator[int]:
        """List where each unit's header is."""

    def children(self, parent: Die, tags: frozenset[int]) -> list[tuple[Die, int]]:
        """List the children that have one of `tags`, each with its tag."""

    def ranges(self, die: Die) -> Ranges:
        """Return the addresses of an entry's code."""

    def callee(self, call: Die) -> str:
        """Return the linkage name, or else the name, of the function that an inlined call is to."""

    def call_site(self, unit: Die, call: Die) -> FileAndLine:
        """Return the file and line of an inlined call."""

    def line(self, unit: Die, address: int) -> FileAndLine:
        """Return the file and line that the unit's line table has for an address."""
