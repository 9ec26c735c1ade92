"""The executable memory of one process.

A program that loads 5,000 libraries is sampled in as many states, and one that forks hands its state to
every child. So a state is a B-tree that never changes, and shares all but a few pages with the one before.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

from pyunwind.binary.jit.lookup import listed
from pyunwind.binary.module import Module
from pyunwind.columnar.arrays import ADDRESS_MASK

NO_CODE = Module("")
"""As the module of a change: the range is unmapped, or holds data."""

PAGE_ENTRIES = 32
"""A change copies one page of each level, and a search takes one step per level."""
_serials = count(1)
_ANONYMOUS = ("//anon", "[heap]", "[stack", "[anon", "/dev/zero", "/anon_hugepage", "/memfd:", "/SYSV")


class Mapping(NamedTuple):
    """A range of addresses, which holds a module from its `offset` on."""

    start: int
    end: int
    offset: int
    module: Module | None
    """None for anonymous memory, whose code is `Mappings.jit`'s."""


class Page:
    """A part of the tree. Its entries are sorted and disjoint: mappings at level 0, else lower pages."""

    __slots__ = ("entries", "level", "serial", "starts")

    def __init__(self, level: int, entries: list[Any], starts: list[int] | None = None) -> None:
        self.level, self.entries = level, entries
        self.starts = starts or [entry.start for entry in entries]
        self.serial = next(_serials)
        """Tells it from all other pages, and rises with time."""

    @property
    def start(self) -> int:
        return self.starts[0]

    @property
    def end(self) -> int:
        return self.entries[-1].end if self.entries else 0

    def overlapping(self, start: int, end: int) -> Iterator[Mapping]:
        """Yield the mappings that touch a range, in order."""
        for entry in self.entries[self._around(start, end)]:
            if self.level:
                yield from entry.overlapping(start, end)
            elif entry.end > start:
                yield entry

    def replaced(self, new: Mapping, first_unshared: int) -> list[Page]:
        """Return the pages that stand for this one once `new` has replaced what lay in its range.

        No state has seen the pages from serial `first_unshared` on, so those are changed in place.
        """
        part = self._around(new.start, new.end)
        old = self.entries[part]
        pieces: list[Any]
        if self.level:
            pieces = old[0].replaced(new, first_unshared)
            if len(old) > 1:
                pieces += old[-1].replaced(new._replace(module=NO_CODE), first_unshared)
        else:
            pieces = _cut_around(new, old)
        page = self if self.serial >= first_unshared else Page(self.level, self.entries[:], self.starts[:])
        page.entries[part], page.starts[part] = pieces, [piece.start for piece in pieces]
        if len(page.entries) > PAGE_ENTRIES:
            half = len(page.entries) // 2
            return [Page(page.level, page.entries[:half]), Page(page.level, page.entries[half:])]
        return [page] if page.entries else []

    def _around(self, start: int, end: int) -> slice:
        """The entries that start within a range, and the one before. Empty only if the page is."""
        first = max(bisect_right(self.starts, start) - 1, 0)
        return slice(first, bisect_left(self.starts, end, first + 1))


class Mappings:
    """One state of an address space. It never changes."""

    __slots__ = ("__weakref__", "jit", "moment", "root")

    def __init__(self, jit: Module, root: Page | None = None, moment: int = 0) -> None:
        self.jit = jit
        """The process's generated code. Its symbols count as executable even where nothing is mapped."""
        self.root = root or Page(0, [])
        self.moment = moment
        """Which of its generated functions there are: see jit/listing.py."""

    @property
    def end(self) -> int:
        """Of the highest mapping, or 0 if there is none."""
        return self.root.end

    @property
    def items(self) -> list[Mapping]:
        """All the mappings, in order."""
        return list(self.root.overlapping(0, ADDRESS_MASK))

    def after(self, changes: Iterable[Mapping]) -> Mappings:
        """Return the state once each change has replaced what lay in its range, as mmap(MAP_FIXED) does."""
        root, first_unshared = self.root, next(_serials)
        for new in changes:
            if not _changes_nothing(new, root):
                pages = root.replaced(new, first_unshared)
                root = pages[0] if len(pages) == 1 else Page(root.level + 1 if pages else 0, pages)
        return self if root is self.root else Mappings(self.jit, root, self.moment)

    def at(self, moment: int) -> Mappings:
        """Return the same mappings at another moment, as a new object that no cache knows."""
        return Mappings(self.jit, self.root, moment)

    def find(self, address: int) -> Mapping | None:
        """Return the mapping that holds an address."""
        page = self.root
        while (index := bisect_right(page.starts, address)) and page.level:
            page = page.entries[index - 1]
        return page.entries[index - 1] if index and address < page.entries[index - 1].end else None

    def locate(self, address: int, back: int = 0) -> tuple[Module, int] | None:
        """Return the module at a runtime address and the offset in it, or None outside executable memory.

        Generated functions are looked for `back` bytes earlier: 1 for a return address.
        """
        mapping = self.find(address)
        module = mapping.module if mapping else None
        # Every walk ends at address 0, which is no reason to look for each process's map file.
        # A runtime also lists code from files that are not ELF, as .NET's are not, or that are gone.
        if address and not (module and module.elf) and (holder := listed(self, address - back)):
            return holder, address
        if mapping and module:
            return module, (address - mapping.start + mapping.offset) & ADDRESS_MASK
        return (self.jit, address) if mapping else None

    def is_unlisted(self, address: int) -> bool:
        """Whether an address is in executable memory that neither a file nor a runtime accounts for."""
        mapping = self.find(address)
        return mapping is not None and mapping.module is None and not listed(self, address)


def is_anonymous(path: str) -> bool:
    """Tell whether the kernel's name for a mapping stands for memory, not for a file."""
    return not path or path.startswith(_ANONYMOUS)


def distinct_pages(spaces: Iterable[Mappings]) -> list[Page]:
    """Return all pages of these states, each once however many share it."""
    pages: dict[Page, None] = {}
    found = {space.root: None for space in spaces}
    while found:
        pages |= found
        found = {lower: None for page in found if page.level for lower in page.entries if lower not in pages}
    return list(pages)


def holds_the_same(one: Mapping, other: Mapping) -> bool:
    """Tell whether two mappings agree on what lies at the addresses that they share."""
    in_place = not one.module or one.start - one.offset == other.start - other.offset
    return one.module is other.module and in_place


def _cut_around(new: Mapping, old: list[Mapping]) -> list[Mapping]:
    """Return the new mapping between what is left of the old ones. Only the outer two can reach past it."""
    pieces = [] if new.module is NO_CODE else [new]
    if old and (low := old[0]).start < new.start:
        pieces.insert(0, low if low.end <= new.start else low._replace(end=new.start))
    if old and (high := old[-1]).end > new.end:
        cut = max(new.end - high.start, 0)
        pieces.append(high._replace(start=high.start + cut, offset=high.offset + cut) if cut else high)
    return pieces


def _changes_nothing(new: Mapping, root: Page) -> bool:
    reached = new.start
    for old in root.overlapping(new.start, new.end):
        if old.start > reached or not holds_the_same(old, new):
            return False
        reached = old.end
    return reached >= new.end or new.module is NO_CODE
