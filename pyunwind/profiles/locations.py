"""What the frames of a profile stand for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.binary.jit.process import is_injected
from pyunwind.binary.module import Kind
from pyunwind.columnar.arrays import row_bounds, runs
from pyunwind.columnar.ranking import Coded, narrowed, rank_columns, rank_paths

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Ints, Unsigned

GENERATED = "[JIT]"
JOINED_MARK = " [joined]"


class ModuleName(NamedTuple):
    """A module, as it is known across recordings."""

    path: str
    kind: Kind
    build_id: str
    segment: int = 0
    """The file offset of the executable segment that is meant. 0 in a profile made without lines."""
    segment_address: int = 0
    """Where the file itself says that the segment lies."""

    @property
    def place(self) -> str:
        """The path. All generated code has one place, as its paths differ from process to process."""
        return GENERATED if self.kind is Kind.JIT or is_injected(self.path) else self.path

    @property
    def title(self) -> str:
        """The place without its folder."""
        return self.place.rpartition("/")[2]


class Locations(NamedTuple):
    """Machine frames. Each has a scope per function inlined there, innermost first, and then its own.

    In a profile made without lines, offsets and lines are 0, and files are empty.
    """

    modules: Coded[ModuleName]
    offsets: Unsigned
    joined: Flags
    """Whether it was taken from another sample of the thread."""
    depths: Ints
    """How many scopes each has. The columns below have an item per scope."""
    names: Coded[str]
    """The function, or without a symbol its file and start, as in `libc.so.6+0x2724a`."""
    files: Coded[str]
    lines: Ints

    @classmethod
    def concatenate(cls, parts: Sequence[Locations]) -> Locations:
        modules, offsets, joined, depths, names, files, lines = zip(*parts, strict=True)
        return cls(
            Coded.concatenate(modules),
            np.concatenate(offsets),
            np.concatenate(joined),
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

    @property
    def marked_names(self) -> Coded[str]:
        """The names, for a format that has no other way to tell which frames were joined."""
        if not self.joined.any():
            return self.names
        names = self.names.values
        codes = self.names.codes + len(names) * self.joined.repeat(self.depths)
        return Coded(names + [name + JOINED_MARK for name in names], codes)

    def keeping(self, kept: Flags) -> Locations:
        """Return the same locations with only some of their scopes. One may be left with none."""
        scopes = kept.nonzero()[0]
        return self._replace(
            depths=np.diff(scopes.searchsorted(self.bounds)),
            names=self.names.take(scopes),
            files=self.files.take(scopes),
            lines=self.lines.take(scopes),
        )

    def take(self, chosen: Ints) -> Locations:
        depths = self.depths.take(chosen)
        scopes = runs(self.bounds.take(chosen), depths)
        return Locations(
            self.modules.take(chosen),
            self.offsets.take(chosen),
            self.joined.take(chosen),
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
        ranking = rank_columns(*own, modules.codes, self.offsets, self.joined)
        if len(self.lines) > len(self.depths):
            scopes = narrowed(rank_columns(names.codes, files.codes, self.lines).ranks)
            ranking, _ = rank_paths(ranking.ranks, scopes, bounds[:-1], self.depths - 1)
        return self._replace(modules=modules, names=names, files=files).take(ranking.examples), ranking.ranks
