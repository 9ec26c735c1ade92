"""What the walk of the DIE tree needs from a DWARF library."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from pyunwind.binary.elf.file import Elf

Die = TypeVar("Die")
Ranges = list[tuple[int, int]]
Place = tuple[str | None, int | None]
"""A file and a line."""

ENTRY_SECTIONS = ("info", "abbrev", "str", "str_offsets", "line_str", "addr", "ranges", "rnglists")
"""What names and address ranges take, each after ".debug_". Locations and macros are never unpacked."""
MAX_RANGES = 1 << 20
"""Of one entry. A compilation unit has at most one per function."""


def debug_section(elf: Elf, name: str) -> memoryview:
    """Return .debug_NAME, which is empty if the file has none. Raises FormatError."""
    section = elf.section(f".debug_{name}")
    return elf.contents(section) if section else memoryview(b"")


class Reader(Protocol[Die]):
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

    def call_site(self, unit: Die, call: Die) -> Place:
        """Return the file and line of an inlined call."""

    def line(self, unit: Die, address: int) -> Place:
        """Return the file and line that the unit's line table has for an address."""
