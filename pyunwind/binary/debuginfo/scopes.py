"""The walk from an address to its unit, its function, and the calls inlined there.

Each level is read when an address first falls in it, and then kept as a sorted list.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from pyunwind.binary.debuginfo.entries import DieReader, FileAndLine, Ranges, SplitFiles, lowest_code_address
from pyunwind.binary.debuginfo.index import NOTHING, Index, Span, index_of, listed_units, split
from pyunwind.binary.debuginfo.libdw_entries import NativeReader
from pyunwind.binary.elf.demangle import demangle
from pyunwind.binary.elf.file import Elf
from pyunwind.binary.module import NO_LINE, Line
from pyunwind.columnar.arrays import ADDRESS_MASK
from pyunwind.errors import BackendError, FormatError
from pyunwind.native import libdw_abi as libdw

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


class Unit:
    """A compilation unit."""

    __slots__ = ("die", "has_lines", "searches")

    def __init__(self, die: Any) -> None:
        self.die = die
        self.has_lines = True
        self.searches = 0
        """How many of FUNCTION_HOMES have been looked in."""


class Scope:
    """A function, an inlined call or a block; or without a parent, the rest of a unit."""

    __slots__ = ("call", "depth", "index", "names", "parent", "sites", "unit")

    def __init__(self, unit: Unit, parent: Scope | None = None, index: Index = NOTHING) -> None:
        self.unit = unit
        self.parent = parent
        self.index = index
        """Of the entries directly inside it."""
        self.depth: int = parent.depth + 1 if parent else 0
        self.names: tuple[str, ...] = parent.names if parent else ()
        """Of the inlined calls around its code, innermost first."""
        self.sites: tuple[Line, ...] | None = None if self.names else ()
        """Their lines, once those have been asked for."""
        self.call: Any = None
        """Its entry, if it is such a call."""


def _open_reader(elf: Elf, supplement: Elf | None, split_files: SplitFiles) -> DieReader[Any]:
    try:
        return NativeReader(libdw.load(), elf, supplement, split_files)
    except BackendError:
        from pyunwind.binary.debuginfo.elftools_entries import PythonReader

        return PythonReader(elf, supplement)


class DebugInfo:
    """Addresses are the file's own. Only the constructor raises FormatError: later damage costs names."""

    def __init__(
        self, elf: Elf, supplement: Elf | None = None, split_files: SplitFiles = lambda _: ()
    ) -> None:
        self._reader = _open_reader(elf, supplement, split_files)
        self._lowest = lowest_code_address(elf)
        self._listed, self._listed_offsets = listed_units(elf, self._lowest)
        self._units: dict[int | None, Scope] = {None: Scope(Unit(None))}
        self._scopes: dict[Any, Scope] = {}
        self._innermost: dict[int, Scope] = {}
        self._demangled: dict[str, str] = {"": UNKNOWN}

    def inlined(self, addresses: list[int]) -> list[tuple[str, ...]]:
        """Return the functions inlined at each address, innermost first."""
        return [scope.names for scope in self._locate(addresses)]

    def lines(self, addresses: list[int]) -> list[tuple[Line, ...]]:
        """Return the line of each address, then that of each inlined call around it."""
        found, look_up = [], self._reader.line
        for address, scope in zip(addresses, self._locate(addresses), strict=True):
            own = _line(scope.unit, look_up, address)
            found.append((own, *self._sites(scope)) if scope.names else (own,) if own.file else ())
        return found

    def _sites(self, scope: Scope) -> tuple[Line, ...]:
        unread = []
        while scope.sites is None and scope.parent:
            unread.append(scope)
            scope = scope.parent
        sites = scope.sites or ()
        for inner in reversed(unread):
            if inner.call:
                sites = (_line(inner.unit, self._reader.call_site, inner.call), *sites)
            inner.sites = sites
        return sites

    def _locate(self, addresses: list[int]) -> Iterator[Scope]:
        """Return the innermost scope around each address."""
        for offset, listed in split(self._listed, sorted(set(addresses).difference(self._innermost))):
            for found, own in split(self._unlisted, listed) if offset is None else [(offset, listed)]:
                self._descend(self._units.get(found) or self._open(found), own)
        return map(self._innermost.__getitem__, addresses)

    @cached_property
    def _unlisted(self) -> Index:
        """The units that .debug_aranges lacks: clang and Go write none."""
        spans: list[Span] = []
        with suppress(FormatError):
            for offset in self._reader.unit_offsets():
                if offset not in self._listed_offsets:
                    with suppress(FormatError):
                        if die := self._reader.unit(offset):
                            spans += self._spans(self._reader.ranges(die), offset)
        return index_of(spans)

    def _spans(self, ranges: Ranges, owner: object) -> list[Span]:
        return [(start, end, owner) for start, end in ranges if self._lowest <= start < end <= ADDRESS_MASK]

    def _open(self, offset: int) -> Scope:
        top = self._units[offset] = Scope(Unit(None))
        with suppress(FormatError):
            top.unit.die = self._reader.unit(offset)
        return top

    def _descend(self, top: Scope, addresses: list[int]) -> None:
        """Take sorted addresses down a unit's tree together."""
        unit, innermost, scopes = top.unit, self._innermost, self._scopes
        while unit.die and unit.searches < len(FUNCTION_HOMES):
            if all(entry for entry, _ in split(top.index, addresses)):
                break
            top.index = self._below(unit.die, FUNCTIONS, FUNCTION_HOMES[unit.searches])
            unit.searches += 1
        pending = [(top, addresses)]
        for scope, inside in pending:
            for entry, own in split(scope.index, inside):
                if entry and scope.depth < MAX_SCOPE_DEPTH:
                    pending.append((scopes.get(entry) or self._enter(entry, scope), own))
                else:
                    for address in own:
                        innermost[address] = scope

    def _enter(self, entry: tuple[Any, int], parent: Scope) -> Scope:
        """Name a scope, and index those directly inside it."""
        die, tag = entry
        scope = self._scopes[entry] = Scope(parent.unit, parent, self._below(die, SCOPES, BLOCKS))
        if tag == INLINED_CALL:
            try:
                name = self._reader.callee(die)
            except FormatError:
                name = ""
            if name not in self._demangled:
                self._demangled[name] = demangle(name)
            scope.call, scope.names, scope.sites = die, (self._demangled[name], *scope.names), None
        return scope

    def _below(self, top: Any, wanted: frozenset[int], homes: frozenset[int]) -> Index:
        """Index the `wanted` entries that have code under `top`, looking inside `homes`.

        A block that has code is not looked into: that waits until an address falls in it.
        """
        reader, tags, spans = self._reader, wanted | homes, []
        parents, seen = [(top, 1)], set()
        try:
            for parent, nesting in parents:
                for entry in reader.children(parent, tags):
                    die, tag = entry
                    if ranges := tag in wanted and reader.ranges(die):
                        spans += self._spans(ranges, entry)
                        if tag != SUBPROGRAM:
                            continue
                    if tag in homes and nesting < MAX_NESTING and die not in seen:
                        seen.add(die)
                        parents.append((die, nesting + 1))
        except FormatError:
            pass
        return index_of(spans) if spans else NOTHING


def _line(unit: Unit, look_up: Callable[[Any, Any], FileAndLine], key: Any) -> Line:
    if unit.die and unit.has_lines:
        try:
            return tuple.__new__(Line, look_up(unit.die, key))
        except FormatError:
            unit.has_lines = False
    return NO_LINE
