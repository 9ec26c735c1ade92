"""The walk from an address to its unit, its function, and the calls inlined there.

Each level is read when an address first falls in it, and then kept as a sorted list.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import itemgetter
from typing import Any

from pyunwind.arrays import ADDRESS_MASK, unsigned
from pyunwind.binary import libdw
from pyunwind.binary.demangle import demangle
from pyunwind.binary.dwarf.native import NativeReader
from pyunwind.binary.dwarf.reader import Reader, debug_section
from pyunwind.binary.elf import SHF_EXECINSTR, Elf
from pyunwind.binary.module import Line
from pyunwind.binary.spans import flatten
from pyunwind.errors import BackendError, FormatError

SUBPROGRAM, INLINED_CALL = 0x2E, 0x1D
BLOCKS = frozenset({0x0B, 0x25, 0x32})
"""Lexical, catch and try."""
NAMESPACES = frozenset({0x1E, 0x39})
"""With Fortran's modules."""
TYPES = frozenset({0x02, 0x04, 0x13, 0x17})
"""Classes, enumerations, structures and unions."""
FUNCTIONS, SCOPES = frozenset({SUBPROGRAM}), BLOCKS | {INLINED_CALL}
FUNCTION_HOMES = (NAMESPACES, NAMESPACES | TYPES | BLOCKS | {SUBPROGRAM})
"""Where to look for functions: first, and if that fails (GCC's lambdas), at five times the cost."""

MAX_SCOPE_DEPTH = 1024
"""Of inlined calls and blocks around an address."""
MAX_NESTING = 64
"""Of namespaces, types and blocks around a function."""
UNKNOWN = "??"


class Index:
    """Scopes by address. Where they overlap, the shortest range counts, as in addr2line."""

    __slots__ = ("edges", "owners")

    def __init__(self, spans: list[Span]) -> None:
        spans.sort(key=itemgetter(0))
        self.edges = edges = [0]
        self.owners: list[Scope | None] = [None]
        """The scope from each edge up to the next."""
        for start, end, scope in spans:
            if start < edges[-1]:
                self._overlay(spans)
                break
            edges += start, end
            self.owners += scope, None

    def _overlay(self, spans: list[Span]) -> None:
        # Of the units that have a copy of one C++ function, the linker kept the first.
        spans = sorted(spans, key=lambda span: span[1] - span[0])[::-1]
        starts, ends, scopes = zip(*spans, strict=True)
        edges, winners = flatten(unsigned(starts), unsigned(ends))
        self.edges = edges.tolist()
        self.owners = [scopes[winner] if winner >= 0 else None for winner in winners.tolist()]

    def find(self, address: int) -> Scope | None:
        return self.owners[bisect_right(self.edges, address) - 1]


class Scope:
    """A function, an inlined call or a block."""

    __slots__ = ("calls", "die", "index", "is_call", "names", "sites")

    def __init__(self, die: Any, is_call: bool = False) -> None:
        self.die = die
        self.is_call = is_call
        self.index: Index | None = None
        self.calls: tuple[Any, ...] = ()
        """The inlined calls around its code, innermost first."""
        self.names: tuple[str, ...] = ()
        self.sites: tuple[Line, ...] | None = None


class Unit(Scope):
    """A compilation unit."""

    __slots__ = ("has_lines", "offset", "searches")

    def __init__(self, offset: int) -> None:
        super().__init__(None)
        self.offset = offset
        self.has_lines = True
        self.searches = 0
        """How many of FUNCTION_HOMES have been looked in."""


Span = tuple[int, int, Scope]
NOTHING = Index([])


def _listed_units(elf: Elf) -> Iterator[tuple[int, int, int]]:
    """List the start, end and unit of each range in .debug_aranges, up to any that is unusual."""
    data = debug_section(elf, "aranges")
    header, pair = elf.layout("IHIBB"), elf.layout("WW")
    position = 0
    while position + header.size <= len(data):
        length, version, unit, address_size, segment_size = header.unpack_from(data, position)
        # The pairs are aligned to their own size.
        first, position = position + 16, position + 4 + length
        if (version, address_size, segment_size) != (2, elf.word_size, 0) or not first <= position <= len(
            data
        ):
            return
        for start, size in pair.iter_unpack(data[first : position - (position - first) % pair.size]):
            yield start, start + size, unit


def _open_reader(elf: Elf, supplement: Elf | None) -> Reader[Any]:
    try:
        return NativeReader(libdw.load(), elf, supplement)
    except BackendError:
        from pyunwind.binary.dwarf.python import PythonReader

        return PythonReader(elf, supplement)


class DebugInfo:
    """Addresses are the file's own. Only the constructor raises FormatError: later damage costs names."""

    def __init__(self, elf: Elf, supplement: Elf | None = None) -> None:
        self._reader = _open_reader(elf, supplement)
        # Linkers leave the entries of discarded functions at or near address 0, over the code of others.
        self._lowest = min((s.address for s in elf.sections if s.flags & SHF_EXECINSTR), default=1)
        self._units: dict[int, Unit] = {}
        spans: list[Span] = []
        with suppress(FormatError):
            for start, end, offset in _listed_units(elf):
                if self._lowest <= start < end <= ADDRESS_MASK:
                    if offset not in self._units:
                        self._units[offset] = Unit(offset)
                    spans.append((start, end, self._units[offset]))
        self._listed = Index(spans)
        self._unlisted: Index | None = None
        self._demangled: dict[str, str] = {"": UNKNOWN}

    def _index_unlisted(self) -> Index:
        """Index the units that .debug_aranges lacks: clang and Go write none."""
        spans: list[Span] = []
        with suppress(FormatError):
            for offset in self._reader.unit_offsets():
                if offset not in self._units:
                    with suppress(FormatError):
                        if die := self._reader.unit(offset):
                            spans += self._spans(self._reader.ranges(die), Unit(offset))
        return Index(spans)

    def _spans(self, ranges: list[tuple[int, int]], scope: Scope) -> list[Span]:
        return [(start, end, scope) for start, end in ranges if self._lowest <= start < end <= ADDRESS_MASK]

    def _unit(self, address: int) -> Unit | None:
        unit = self._listed.find(address)
        if not unit:
            self._unlisted = self._unlisted or self._index_unlisted()
            unit = self._unlisted.find(address)
        return unit if isinstance(unit, Unit) else None

    def _below(self, top: Any, wanted: frozenset[int], homes: frozenset[int]) -> list[Span]:
        """Find the `wanted` entries that have code under `top`, looking inside `homes`.

        A block that has code is not looked into: that waits until an address falls in it.
        """
        reader, tags, spans = self._reader, wanted | homes, []
        level, seen = [top], set()
        with suppress(FormatError):
            for _ in range(MAX_NESTING):
                parents, level = level, []
                for parent in parents:
                    for die, tag in reader.children(parent, tags):
                        if ranges := tag in wanted and reader.ranges(die):
                            spans += self._spans(ranges, Scope(die, tag == INLINED_CALL))
                            if tag != SUBPROGRAM:
                                continue
                        if tag in homes and die not in seen:
                            seen.add(die)
                            level.append(die)
                if not level:
                    break
        return spans

    def _function(self, unit: Unit, address: int) -> Scope | None:
        if unit.index is None:
            unit.index = NOTHING
            with suppress(FormatError):
                unit.die = self._reader.unit(unit.offset)
        while not (function := unit.index.find(address)) and unit.die and unit.searches < len(FUNCTION_HOMES):
            unit.index = Index(self._below(unit.die, FUNCTIONS, FUNCTION_HOMES[unit.searches]))
            unit.searches += 1
        return function

    def _enter(self, scope: Scope, parent: Scope | None) -> Index:
        """Name a scope, and index those directly inside it."""
        if parent:
            scope.calls, scope.names = parent.calls, parent.names
        if scope.is_call:
            try:
                name = self._reader.callee(scope.die)
            except FormatError:
                name = ""
            if name not in self._demangled:
                self._demangled[name] = demangle(name)
            scope.calls, scope.names = (scope.die, *scope.calls), (self._demangled[name], *scope.names)
        spans = self._below(scope.die, SCOPES, BLOCKS)
        scope.index = Index(spans) if spans else NOTHING
        return scope.index

    def _innermost(self, unit: Unit, address: int) -> Scope | None:
        parent, scope = None, self._function(unit, address)
        for _ in range(MAX_SCOPE_DEPTH):
            if not scope:
                break
            index = scope.index or self._enter(scope, parent)
            parent, scope = scope, index.owners[bisect_right(index.edges, address) - 1]
        return parent

    def inlined(self, address: int) -> tuple[str, ...]:
        """Return the functions inlined at an address, innermost first."""
        unit = self._unit(address)
        scope = unit and self._innermost(unit, address)
        return scope.names if scope else ()

    def lines(self, address: int) -> tuple[Line, ...]:
        """Return the line of an address, then that of each inlined call around it."""
        unit = self._unit(address)
        scope = unit and self._innermost(unit, address)
        if not unit or not unit.die:
            return ()
        own = self._line(unit, self._reader.line, address)
        if not scope or not scope.calls:
            return (own,) if own.file else ()
        if scope.sites is None:
            scope.sites = tuple(self._line(unit, self._reader.call_site, call) for call in scope.calls)
        return (own, *scope.sites)

    @staticmethod
    def _line(unit: Unit, look_up: Callable[[Any, Any], tuple[str | None, int]], key: Any) -> Line:
        if unit.has_lines:
            try:
                file, line = look_up(unit.die, key)
                return Line(file, line or None)
            except FormatError:
                unit.has_lines = False
        return Line(None, None)
