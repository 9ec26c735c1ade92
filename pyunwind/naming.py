"""Names for sites, looked up once each and only when something asks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, compress, pairwise, starmap
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from pyunwind.arrays import row_bounds, runs
from pyunwind.binary.module import Line, Module, Symbol

if TYPE_CHECKING:
    from pyunwind.arrays import Flags, Ints
    from pyunwind.walk.sites import Sites

T = TypeVar("T")

NO_LINE = Line(None, None)


class Scopes(NamedTuple):
    """Stacks with a frame for each inlined function too."""

    scopes: Ints
    bounds: Ints
    counts: Ints | None
    """How many scopes each machine frame became; None if always one."""

    def spread(self, column: Ints) -> Ints:
        """Turn a column with an item per machine frame into one with an item per scope."""
        return column if self.counts is None else np.repeat(column, self.counts)


class ScopeColumns(NamedTuple):
    """An item per scope."""

    modules: list[Module]
    offsets: list[int]
    names: list[str | None]
    inlined: Flags
    lines: list[Line]


class Names:
    """Each site has a scope per function inlined there, innermost first, and then one for its symbol.

    Scopes are numbered in the order of their sites.
    """

    def __init__(self, sites: Sites, *, inline: bool) -> None:
        self.sites = sites
        self._inline = inline
        self.symbols: list[Symbol | None] = []
        self.inlined: list[tuple[str, ...]] = []
        self.first_scope = np.zeros(1, np.int64)
        """Per site, and one more at the end."""
        self._lines: dict[int, tuple[Line, ...]] = {}

    def update(self) -> None:
        """Name the sites that walks have added."""
        known = len(self.symbols)
        if known < len(self.sites.offsets):
            new = _ByModule(
                self.sites.modules[known:], self.sites.instructions(range(known, len(self.sites.offsets)))
            )
            self.symbols += new.ask(lambda module, offsets: module.symbols(offsets))
            if self._inline:
                self.inlined += new.ask(lambda module, offsets: module.inlined(offsets))
            else:
                self.inlined += [()] * (len(self.symbols) - known)
            counts = np.fromiter(map(len, self.inlined[known:]), np.int64) + 1
            self.first_scope = np.append(self.first_scope, self.first_scope[-1] + counts.cumsum())

    def expand(self, sites: Ints, bounds: Ints) -> Scopes:
        self.update()
        if self.first_scope[-1] == len(self.symbols):
            return Scopes(sites, bounds, None)
        counts = np.diff(self.first_scope).take(sites)
        return Scopes(runs(self.first_scope.take(sites), counts), row_bounds(counts).take(bounds), counts)

    def split(self, scopes: Ints) -> tuple[list[int], list[int]]:
        """Return each scope's site, and its place among that site's scopes."""
        sites = self.first_scope.searchsorted(scopes, "right") - 1
        return sites.tolist(), (scopes - self.first_scope.take(sites)).tolist()

    def all_scopes(self, site_count: int, *, lines: bool) -> ScopeColumns:
        """Describe the scopes of the first sites. Python runs per site only where it has more than a name."""
        first = self.first_scope[: site_count + 1]
        sites = np.repeat(np.arange(site_count), np.diff(first)).tolist()
        inlined = np.ones(len(sites), np.bool_)
        inlined[first[1:] - 1] = False
        names = np.empty(len(sites), object)
        names[~inlined] = [symbol.name if symbol else None for symbol in self.symbols[:site_count]]
        names[inlined] = list(chain.from_iterable(self.inlined[:site_count]))
        places = [NO_LINE] * len(sites)
        if lines:
            found = self._read_lines(range(site_count))
            for own, (start, end) in compress(zip(found, pairwise(first.tolist()), strict=True), found):
                places[start : min(end, start + len(own))] = own[: end - start]
        modules = list(map(self.sites.modules.__getitem__, sites))
        return ScopeColumns(
            modules, list(map(self.sites.offsets.__getitem__, sites)), names.tolist(), inlined, places
        )

    def name(self, site: int, level: int) -> str | None:
        inlined, symbol = self.inlined[site], self.symbols[site]
        return inlined[level] if level < len(inlined) else symbol.name if symbol else None

    def load_lines(self, sites: Iterable[int]) -> None:
        """Look up many sites' lines together, which is faster than leaving each to `line`."""
        new = [site for site in dict.fromkeys(sites) if site not in self._lines]
        self._lines.update(zip(new, self._read_lines(new), strict=True))

    def _read_lines(self, sites: Sequence[int]) -> list[tuple[Line, ...]]:
        grouped = _ByModule(list(map(self.sites.modules.__getitem__, sites)), self.sites.instructions(sites))
        return grouped.ask(lambda module, offsets: module.lines(offsets))

    def line(self, site: int, level: int) -> Line:
        """With inlined frames off, a site's only scope has the innermost line, as in perf."""
        if site not in self._lines:
            self.load_lines([site])
        lines = self._lines[site]
        return lines[level] if level < len(lines) else NO_LINE


class _ByModule:
    """Some sites, sorted so that each module is asked once about all of its own."""

    def __init__(self, modules: list[Module], offsets: list[int]) -> None:
        identities = np.fromiter(map(id, modules), np.int64, len(modules))
        order = np.argsort(identities, kind="stable")
        cuts = np.flatnonzero(np.diff(identities.take(order))) + 1
        groups = (group.tolist() for group in np.split(order, cuts) if len(group))
        self._groups = [(modules[group[0]], list(map(offsets.__getitem__, group))) for group in groups]
        self._places = np.empty_like(order)
        self._places[order] = np.arange(len(order))

    def ask(self, question: Callable[[Module, list[int]], list[T]]) -> list[T]:
        answers = list(chain.from_iterable(starmap(question, self._groups)))
        return list(map(answers.__getitem__, self._places.tolist()))


class FrameMemo:
    """Makes an object once per distinct frame, and hands it out for all frames of a batch without Python.

    A frame is a site or a scope, and the details that can vary for one: its runtime address, and so on.
    """

    def __init__(self, make: Callable[..., Iterable[Any]]) -> None:
        self._make = make
        """Takes the columns that `objects` got, cut down to the frames to be made."""
        self._objects = np.empty(0, object)
        self._is_made = np.zeros(0, np.bool_)
        self._details: dict[int, Ints] = {}

    def objects(self, keys: Ints, *details: Ints) -> Ints:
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
        result: Ints = self._objects.take(keys)
        if len(stale := differs.nonzero()[0]):
            keys, details = keys.take(stale), tuple(detail.take(stale) for detail in details)
            chosen, inverse = _distinct(keys, details)
            keys, details = keys.take(chosen), tuple(detail.take(chosen) for detail in details)
            made = np.fromiter(self._make(keys, *details), object, len(chosen))
            result[stale] = made.take(inverse)
            self._objects[keys], self._is_made[keys] = made, True
            for known, detail in zip(self._details.values(), details, strict=True):
                known[keys] = detail
        return result


def _distinct(keys: Ints, details: tuple[Ints, ...]) -> tuple[Ints, Ints]:
    """Return an index for each distinct row, and for each row its place among those."""
    example = np.empty(keys.max() + 1, np.int64)
    example[keys] = np.arange(len(keys))
    twin = example.take(keys)
    # Most keys come with one set of details. Only the other rows need a sort.
    others = np.logical_or.reduce([detail.take(twin) != detail for detail in details]).nonzero()[0]
    if len(others):
        columns = [column.take(others) for column in (keys, *details)]
        order = np.lexsort(columns)
        changes = np.logical_or.reduce([np.diff(column.take(order)) != 0 for column in columns])
        starts = np.append(True, changes)
        others = others.take(order)
        twin[others] = others[starts].take(starts.cumsum() - 1)
    is_example = twin == np.arange(len(keys))
    return is_example.nonzero()[0], (is_example.cumsum() - 1).take(twin)
