"""Names for sites, looked up once each and only when something asks."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pyunwind.binary.module import Line, Module, Symbol
from pyunwind.columnar.arrays import Column, Number, Numbering, distinct, groups, row_bounds, runs
from pyunwind.columnar.ranking import rank_repeats
from pyunwind.engine.debug_lookups import look_up

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from pyunwind.columnar.arrays import Flags, Integers, Ints, Objects, Unsigned
    from pyunwind.walk.sites import Sites

LAST_LINE = (1 << 31) - 1
"""The highest that C allows, and that libdw can tell. Others count as unknown."""


class Scopes(NamedTuple):
    """Stacks with a frame for each inlined function too."""

    scopes: Ints
    bounds: Ints
    counts: Ints | None
    """How many scopes each machine frame became; None if always one."""

    def spread(self, column: NDArray[Number]) -> NDArray[Number]:
        """Turn a column with an item per machine frame into one with an item per scope."""
        return column if self.counts is None else np.repeat(column, self.counts)


class ScopeColumns(NamedTuple):
    """An item per scope."""

    site: Ints
    inlined: Flags
    function: Ints
    """Indexes `Names.functions`."""


class Names:
    """Each site has a scope per function inlined there, innermost first, and then one for its symbol.

    Scopes are numbered in the order of their sites. Columns hold numbers that index the lists of distinct
    things, in each of which item 0 stands for none.
    """

    def __init__(self, sites: Sites, *, inline: bool) -> None:
        self.sites = sites
        self.jobs = 1
        """How many processes may share the first lookup. Later ones find most of their units read."""
        self._inline = inline
        self._numbers: defaultdict[Module, Column[np.int64]] = defaultdict(lambda: Column(np.int64, [0]))
        self.symbols: list[Symbol | None] = [None]
        """No two modules share one."""
        self._chains, self._functions, self._files = Numbering(()), Numbering(None), Numbering(None)
        self._symbol, self._chain = Column(np.int64), Column(np.int64)
        self._first_scope = Column(np.int64, [0])
        self._chain_bounds = Column(np.int64, [0])
        self._symbol_function, self._chain_functions = Column(np.int64), Column(np.int64)
        self._has_lines, self._file, self._line = Column(np.bool_), Column(np.int64), Column(np.int64)

    @property
    def symbol(self) -> Ints:
        """Per site."""
        return self._symbol.values

    @property
    def chain(self) -> Ints:
        """Per site."""
        return self._chain.values

    @property
    def first_scope(self) -> Ints:
        """Per site, and one more at the end."""
        return self._first_scope.values

    @property
    def chains(self) -> list[tuple[str, ...]]:
        """The names of functions that are inlined into one another, innermost first."""
        return self._chains.items_seen

    @property
    def functions(self) -> list[str | None]:
        """The names that `describe` has met."""
        return self._functions.items_seen

    @property
    def files(self) -> list[str | None]:
        """The source files that `lines` has met."""
        return self._files.items_seen

    def update(self) -> None:
        """Name the sites that walks have added."""
        if len(self._symbol) == len(self.sites):
            return
        new = np.arange(len(self._symbol), len(self.sites))
        symbol, chain = np.zeros((2, len(new)), np.int64)
        modules = list(self._by_module(new))
        for module, rows, offsets in modules:
            own = module.symbol_numbers(offsets)
            symbol[rows] = self._renumbered(module).take(own)
        if self._inline:
            jobs = 1 if len(self._symbol) else self.jobs
            for rows, found in look_up(lambda module, offsets: module.inlined(offsets), modules, jobs):
                chain[rows] = self._chains.of(found)
        self._symbol.extend(symbol)
        self._chain.extend(chain)
        _add_rows(self._chain_bounds, list(map(len, self.chains[len(self._chain_bounds) - 1 :])))
        bounds = self._chain_bounds.values
        _add_rows(self._first_scope, bounds.take(chain + 1) - bounds.take(chain) + 1)

    def _renumbered(self, module: Module) -> Ints:
        """Return the index into `symbols` of each that the module knows."""
        numbers = self._numbers[module]
        if new := module.known_symbols[len(numbers) :]:
            numbers.extend(np.arange(len(self.symbols), len(self.symbols) + len(new)))
            self.symbols += new
        return numbers.values

    def _by_module(self, sites: Ints) -> Iterator[tuple[Module, Ints, Unsigned]]:
        """Yield each module, which of the sites are its own, and their instructions."""
        offsets, modules = self.sites.instructions(sites), self.sites.modules
        for number, rows in groups(self.sites.module.take(sites)):
            yield modules[number], rows, offsets.take(rows)

    def expand(self, sites: Ints, bounds: Ints) -> Scopes:
        self.update()
        if len(self._chains) == 1:
            return Scopes(sites, bounds, None)
        starts = self.first_scope.take(sites)
        counts = self.first_scope[1:].take(sites) - starts
        return Scopes(runs(starts, counts), row_bounds(counts).take(bounds), counts)

    def scopes_of(self, sites: Ints) -> Scopes:
        """Expand each site as a stack of its own."""
        return self.expand(sites, np.arange(len(sites) + 1))

    def _sites_of(self, scopes: Ints) -> Ints:
        return self.first_scope.searchsorted(scopes, "right") - 1 if len(self._chains) > 1 else scopes

    def describe(self, scopes: Ints) -> ScopeColumns:
        symbols = self.symbols[len(self._symbol_function) :]
        self._symbol_function.extend(self._functions.of([symbol and symbol.name for symbol in symbols]))
        bounds = self._chain_bounds.values
        chains = self.chains[bounds.searchsorted(len(self._chain_functions)) :]
        self._chain_functions.extend(self._functions.of(itertools.chain.from_iterable(chains)))

        site = self._sites_of(scopes)
        inlined = scopes + 1 < self.first_scope.take(site + 1)
        function = self._symbol_function.values.take(self.symbol.take(site))
        hosts = site[inlined]
        places = bounds.take(self.chain.take(hosts)) + scopes[inlined] - self.first_scope.take(hosts)
        function[inlined] = self._chain_functions.values.take(places)
        return ScopeColumns(site, inlined, function)

    def lines(self, scopes: Ints) -> tuple[Ints, Ints]:
        """Return each scope's index into `files`, and its line or 0.

        With inlined frames off, a site's only scope has the innermost line, as in perf.
        """
        first = self.first_scope
        self._has_lines.grow(len(self._symbol) - len(self._has_lines))
        for column in (self._file, self._line):
            column.grow(first.item(-1) - len(column))
        sites = self._sites_of(scopes)
        new = distinct(sites[~self._has_lines.values.take(sites)])
        file, line = self._file.values, self._line.values
        jobs = self.jobs if len(self._files) == 1 else 1
        for rows, found in look_up(lambda module, offsets: module.lines(offsets), self._by_module(new), jobs):
            starts, ends = first.take(new.take(rows)), first.take(new.take(rows) + 1)
            # A site keeps the scopes that it was named with, whatever another reading of its file finds.
            found = [lines[:room] for lines, room in zip(found, (ends - starts).tolist(), strict=True)]
            own = runs(starts, np.fromiter(map(len, found), np.int64, len(found)))
            lines = list(itertools.chain.from_iterable(found))
            file[own] = self._files.of(map(itemgetter(0), lines))
            line[own] = [number if number and 0 < number <= LAST_LINE else 0 for _, number in lines]
        self._has_lines.values[new] = True
        return file.take(scopes), line.take(scopes)

    def line(self, scope: int) -> Line:
        """Return one scope's line. Whoever wants one wants more, so its module's others are read with it."""
        site = int(self.first_scope.searchsorted(scope, "right")) - 1
        if site >= len(self._has_lines) or not self._has_lines.values.item(site):
            module = self.sites.module[: len(self._symbol)]
            is_wanted = module == module[site]
            is_wanted[: len(self._has_lines)] &= ~self._has_lines.values
            self.lines(self.first_scope.take(is_wanted.nonzero()[0]))
        return Line(self.files[self._file.values.item(scope)], self._line.values.item(scope) or None)


def _add_rows(bounds: Column[np.int64], lengths: Ints | list[int]) -> None:
    bounds.extend(bounds.values[-1] + np.cumsum(lengths))


class FrameMemo:
    """Makes an object once per distinct frame, and hands it out for all frames of a batch without Python.

    A frame is a site or a scope, and the details that can vary for one: its runtime address, and so on.
    """

    def __init__(self, make: Callable[..., Iterable[Any]]) -> None:
        self._make = make
        """Takes the columns that `objects` got, cut down to the frames to be made."""
        self._objects = np.empty(0, object)
        self._is_made = np.zeros(0, np.bool_)
        self._details: dict[int, Integers] = {}

    def objects(self, keys: Ints, *details: Integers) -> Objects:
        if (room := int(keys.max(initial=0)) + 1) > len(self._objects):
            self._objects, self._is_made = (
                np.append(old, np.zeros(room, old.dtype)) for old in (self._objects, self._is_made)
            )
            for index, detail in enumerate(details):
                self._details[index] = np.append(
                    self._details.get(index, detail[:0]), np.zeros(room, detail.dtype)
                )
        differs = ~self._is_made.take(keys)
        for known, detail in zip(self._details.values(), details, strict=True):
            differs |= known.take(keys) != detail
        result: Objects = self._objects.take(keys)
        if len(stale := differs.nonzero()[0]):
            keys, details = keys.take(stale), tuple(detail.take(stale) for detail in details)
            chosen, inverse = rank_repeats(keys, *details)
            keys, details = keys.take(chosen), tuple(detail.take(chosen) for detail in details)
            made = np.fromiter(self._make(keys, *details), object, len(chosen))
            result[stale] = made.take(inverse)
            self._objects[keys], self._is_made[keys] = made, True
            for known, detail in zip(self._details.values(), details, strict=True):
                known[keys] = detail
        return result
