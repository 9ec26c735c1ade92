"""What the frames of a profile stand for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import row_bounds, runs
from pyunwind.columnar.ranking import Coded, narrowed, rank_columns, rank_paths

if TYPE_CHECKING:
    from pyunwind.binary.module import Kind
    from pyunwind.columnar.arrays import Flags, Ints


class ModuleName(NamedTuple):
    """A module, as it is known across recordings."""

    path: str
    kind: Kind
    build_id: str


class Locations(NamedTuple):
    """Machine frames. Each has a scope per function inlined there, innermost first, and then its own.

    In a profile made without lines, offsets and lines are 0, and files and build ids are empty.
    """

    modules: Coded[ModuleName]
    offsets: Ints
    """Unsigned."""
    depths: Ints
    """How many scopes each has. The columns below have an item per scope."""
    names: Coded[str]
    """The function, or outside any symbol the file and offset, as in `libc.so.6+0x2724a`."""
    files: Coded[str]
    lines: Ints

    @classmethod
    def concatenate(cls, parts: Sequence[Locations]) -> Locations:
        modules, offsets, depths, names, files, lines = zip(*parts, strict=True)
        return cls(
            Coded.concatenate(modules),
            np.concatenate(offsets),
            np.concatenate(depths),
            Coded.concatenate(names),
            Coded.concatenate(files),
            np.concatenate(lines),
        )

    @property
    def bounds(self) -> Ints:
        """Of each location's scopes."""
        return row_bounds(self.depths)

    @property
    def inlined(self) -> Flags:
        """Per scope, whether it was inlined into the next."""
        inlined = np.ones(len(self.lines), np.bool_)
        inlined[self.bounds[1:] - 1] = False
        return inlined

    @property
    def scope_modules(self) -> Coded[ModuleName]:
        return Coded(self.modules.values, self.modules.codes.repeat(self.depths))

    def take(self, chosen: Ints) -> Locations:
        depths = self.depths.take(chosen)
        scopes = runs(self.bounds.take(chosen), depths)
        return Locations(
            self.modules.take(chosen),
            self.offsets.take(chosen),
            depths,
            self.names.take(scopes),
            self.files.take(scopes),
            self.lines.take(scopes),
        )

    def distinct(self) -> tuple[Locations, Ints]:
        """Return each location once, in sorted order, and where each of these is found there."""
        modules, names, files = self.modules.ranked(), self.names.ranked(), self.files.ranked()
        bounds = self.bounds
        own = (column.take(bounds[1:] - 1) for column in (names.codes, files.codes, self.lines))
        ranking = rank_columns(*own, modules.codes, self.offsets)
        if len(self.lines) > len(self.depths):
            scopes = narrowed(rank_columns(names.codes, files.codes, self.lines).ranks)
            ranking, _ = rank_paths(ranking.ranks, scopes, bounds[:-1], self.depths - 1)
        return self._replace(modules=modules, names=names, files=files).take(ranking.examples), ranking.ranks
