"""A profile's weight, broken down by function, line, file or thread."""

from __future__ import annotations

from posixpath import normpath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import differs_from_previous, row_bounds
from pyunwind.columnar.ranking import Coded, narrowed, rank_columns
from pyunwind.errors import Error
from pyunwind.profiles.sort_keys import FRAME_KEYS, THREAD_KEYS, read_sort
from pyunwind.profiles.tallies import REASON_FRAMES, Tallies, totals

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.profiles.locations import Locations
    from pyunwind.profiles.weighted import WeightedStacks

_NAMES_OFFERED = 5

_NO_NEIGHBOUR = [*(reason or "[no caller]" for reason in REASON_FRAMES), "[self]"]
"""What stands in for the caller of a root, by its stack's stop; and last, for the callee of a leaf."""


class Share(NamedTuple):
    """A row of the report. Shares are of the whole profile, from 0 to 1."""

    keys: dict[str, Any]
    """The value of each key that the rows go by."""
    own: float
    """Where it is the leaf."""
    total: float
    """Where it is at all."""
    samples: int
    """Those of `own`; for a caller or callee, those of `total`."""
    inlined: bool
    """Whether it is never called."""


class Breakdown:
    """A figure for each group: a distinct combination of the keys' values."""

    def __init__(
        self, profile: WeightedStacks, sort: str, *, callers: str | None = None, callees: str | None = None
    ) -> None:
        if callers is not None and callees is not None:
            raise ValueError("give callers or callees, not both")
        self.keys, self._order = read_sort(sort)
        locations = profile.locations
        rows = profile.tallies.relabelled(np.arange(len(locations.lines)), locations.bounds)
        rows = rows._replace(periods=rows.weights)
        self.whole = int(rows.periods.sum())
        self.function: str | None = None
        """The one whose neighbours the groups are."""
        self.shows_callers = callers is not None
        if (wanted := callees if callers is None else callers) is not None:
            self.function, self._order = _function_named(locations.names, wanted), "total"
            is_wanted = locations.names.where(self.function.__eq__).take(rows.frames)
            rows = _neighbours(
                rows, is_wanted, profile.row_stops if self.shows_callers else None, len(locations.lines)
            )
        self.covered = int(rows.periods[rows.lengths > 0].sum())
        """The weight of the stacks that have `function`."""

        self._columns, rows, self._inlined = self._grouped(profile, rows)
        count, has_leaf = len(self._inlined), rows.lengths > 0
        leaves = rows.frames[rows.starts[has_leaf]]
        once = _each_once(rows)
        self.total = totals(once.frames, once.periods.repeat(once.lengths), count)
        if self.function is None:
            self.own, self._samples = (
                totals(leaves, each[has_leaf], count) for each in (rows.periods, rows.samples)
            )
        else:
            self.own, self._samples = (
                np.zeros_like(self.total),
                totals(once.frames, once.samples.repeat(once.lengths), count),
            )
        self._is_used = np.bincount(once.frames.astype(np.int64), minlength=count) > 0

    def _grouped(
        self, profile: WeightedStacks, rows: Tallies
    ) -> tuple[dict[str, Coded[Any]], Tallies, Flags]:
        """Return each key's value by group, the rows with groups for frames, and which groups are inlined."""
        locations = profile.locations
        by_scope = {key: _scope_column(locations, key).ranked() for key in self.keys if key in FRAME_KEYS}
        by_row = {
            key: Coded(
                [getattr(thread, key) for thread in profile.threads], profile.row_threads.codes
            ).ranked()
            for key in self.keys
            if key in THREAD_KEYS
        }
        if by_scope:
            # Ties are listed by function, whatever the order of the columns.
            ordered = sorted(by_scope, key=lambda key: key == "dso")
            scopes, ranks = rank_columns(*(by_scope[key].codes for key in ordered))
            is_inlined = np.full(len(scopes), "sym" in by_scope)
            is_inlined[ranks[~np.append(locations.inlined, [False] * len(_NO_NEIGHBOUR))]] = False
            rows = rows.relabelled(ranks)
        else:
            scopes, is_inlined = np.zeros(1, np.int64), np.zeros(1, np.bool_)
            lengths = np.ones_like(rows.lengths) if self.function is None else rows.lengths.clip(max=1)
            rows = rows._replace(frames=np.zeros(lengths.sum(), np.uint8), lengths=lengths)
        columns: dict[str, Coded[Any]] = {}
        if by_row:
            threads, ranks = rank_columns(*(column.codes for column in by_row.values()))
            thread = ranks.repeat(rows.lengths)
            examples, ranks = rank_columns(thread, rows.frames)
            columns = {key: each.take(threads.take(thread.take(examples))) for key, each in by_row.items()}
            scopes, is_inlined = (
                scopes.take(rows.frames.take(examples)),
                is_inlined.take(rows.frames.take(examples)),
            )
            rows = rows._replace(frames=narrowed(ranks))
        return columns | {key: column.take(scopes) for key, column in by_scope.items()}, rows, is_inlined

    def __len__(self) -> int:
        return int(self._is_used.sum())

    def top(self, limit: int | None) -> list[Share]:
        order = np.lexsort((-self.total, -self.own) if self._order == "self" else (-self.own, -self.total))
        top, whole = order[self._is_used.take(order)][:limit], self.whole or 1
        columns = [self._columns[key].take(top).items() for key in self.keys]
        if "dso" in self.keys:
            at = self.keys.index("dso")
            columns[at] = [place.rpartition("/")[2] for place in columns[at]]
        keys = [dict(zip(self.keys, values, strict=True)) for values in zip(*columns, strict=True)]
        figures = (self.own / whole, self.total / whole, self._samples, self._inlined)
        return list(map(Share, keys, *(column.take(top).tolist() for column in figures)))


def _scope_column(locations: Locations, key: str) -> Coded[str]:
    """Return a key's value for each scope, and then for each of `_NO_NEIGHBOUR`."""
    stand_ins = Coded(_NO_NEIGHBOUR, np.arange(len(_NO_NEIGHBOUR)))
    if key == "dso":
        places = locations.scope_modules.map(lambda module: module.place)
        return Coded.concatenate([places, stand_ins.map(lambda _: "")])
    return Coded.concatenate([locations.names if key == "sym" else _source_lines(locations), stand_ins])


def _source_lines(locations: Locations) -> Coded[str]:
    """Code that has no line goes by its function, so that all such code is not one row."""
    has_line = locations.lines > 0
    texts = np.where(has_line, locations.files.codes, locations.names.codes)
    examples, ranks = rank_columns(locations.lines, texts)
    files, names = (column.take(examples).items() for column in (locations.files, locations.names))
    described = zip(files, locations.lines.take(examples).tolist(), names, strict=True)
    return Coded(
        [f"{normpath(file)}:{line}" if line else f"{name} (no line)" for file, line, name in described], ranks
    )


def _function_named(names: Coded[str], wanted: str) -> str:
    """Take the whole name, or a part that only one function has."""
    known = names.ranked().values
    alike = [wanted] if wanted in known else sorted((name for name in known if wanted in name), key=len)
    if not alike:
        raise Error(f"no function in the profile is named {wanted!r}")
    if len(alike) > 1:
        offered = ", ".join(map(repr, alike[:_NAMES_OFFERED])) + ", ..." * (len(alike) > _NAMES_OFFERED)
        raise Error(f"{len(alike)} functions have {wanted!r} in their name; choose one of {offered}")
    return alike[0]


def _neighbours(rows: Tallies, is_wanted: Flags, stops: Ints | None, scope_count: int) -> Tallies:
    """Replace each row's frames by the callers of those wanted, or without `stops` by their callees."""
    at, lengths, bounds = is_wanted.nonzero()[0], rows.counts(is_wanted), row_bounds(rows.lengths)
    if stops is None:
        beside, is_alone = at - 1, at == bounds[:-1].repeat(lengths)
        stand_ins = np.full(len(at), len(_NO_NEIGHBOUR) - 1)
    else:
        beside, is_alone = at + 1, at + 1 == bounds[1:].repeat(lengths)
        stand_ins = stops.repeat(lengths)
    frames = np.where(
        is_alone, scope_count + stand_ins, rows.frames.take(beside, mode="clip").astype(np.int64)
    )
    return rows._replace(frames=narrowed(frames), lengths=lengths)


def _each_once(rows: Tallies) -> Tallies:
    """Leave one of a row's equal frames, so that recursion does not count twice."""
    size = int(rows.frames.max(initial=0)) + 1
    kind = np.min_scalar_type(len(rows.lengths) * size + size)
    firsts = (np.arange(len(rows.lengths), dtype=kind) * kind.type(size)).repeat(rows.lengths)
    pairs = np.sort(firsts + rows.frames.astype(kind))
    return rows._replace(frames=pairs - firsts).keeping(differs_from_previous(pairs))
