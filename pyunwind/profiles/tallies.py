"""Weighted stacks, as columns of numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import row_bounds, runs
from pyunwind.columnar.portions import portions
from pyunwind.columnar.ranking import narrowed, rank_paths
from pyunwind.rule import STOPS, UNFINISHED, Stop

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.columnar.ranking import Labels

FRAMES_AT_ONCE = 100_000
"""How many are taken on at a time, so that temporary arrays stay small."""

REASON_FRAMES = [f"[{stop}]" if stop in UNFINISHED or stop is Stop.JOINED else None for stop in STOPS]
"""For each of `STOPS`, the frame that an unfinished or joined stack hangs under."""


class Tallies(NamedTuple):
    """Row i has the next `lengths[i]` of `frames`, leaf first. Its head stands for all else about it."""

    frames: Labels
    lengths: Ints
    heads: Ints
    samples: Ints
    periods: Ints

    @classmethod
    def concatenate(cls, parts: Sequence[Tallies]) -> Tallies:
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def starts(self) -> Ints:
        return row_bounds(self.lengths)[:-1]

    @property
    def size(self) -> int:
        """A measure of their memory, in frames."""
        return len(self.frames) + len(self.lengths)

    @property
    def weights(self) -> Ints:
        """What shares go by: periods, as in `perf report`, unless none were recorded."""
        return self.periods if self.periods.any() else self.samples

    def take(self, chosen: Ints) -> Tallies:
        lengths, *rest = (column.take(chosen) for column in self[1:])
        return Tallies(self.frames.take(runs(self.starts.take(chosen), lengths)), lengths, *rest)

    def counts(self, marked: Flags) -> Ints:
        """Return how many frames of each row are `marked`."""
        return np.diff(marked.nonzero()[0].searchsorted(row_bounds(self.lengths)))

    def keeping(self, kept: Flags) -> Tallies:
        """Return the same rows with only some of their frames."""
        return self._replace(frames=self.frames[kept], lengths=self.counts(kept))

    def relabelled(self, labels: Ints, bounds: Ints | None = None) -> Tallies:
        """Replace frame i by `labels[i]`, or with `bounds` by `labels[bounds[i] : bounds[i + 1]]`."""
        narrow = narrowed(labels)
        if bounds is None or len(labels) == len(bounds) - 1:
            return self._replace(frames=narrow[self.frames])  # `take` would first widen all the indices.
        sizes, parts, lengths = np.diff(bounds), [narrow[:0]], self.lengths.copy()
        for rows, own in portions(self.lengths, FRAMES_AT_ONCE):
            frames = self.frames[own].astype(np.intp)
            counts = sizes.take(frames)
            lengths[rows] = np.diff(row_bounds(counts).take(row_bounds(self.lengths[rows])))
            parts.append(narrow.take(runs(bounds.take(frames), counts)))
        return self._replace(frames=np.concatenate(parts), lengths=lengths)

    def tree(self) -> Tree:
        """Add up equal rows, and sort them by head and then by stack from the root."""
        starts = self.starts
        (examples, ranks), shared = rank_paths(self.heads, self.frames, starts, self.lengths)
        starts, lengths, heads = (column.take(examples) for column in (starts, self.lengths, self.heads))
        samples, periods = (totals(ranks, column, len(examples)) for column in (self.samples, self.periods))
        return Tree(self.frames, starts, lengths, heads, samples, periods, shared)

    def distinct(self) -> Tallies:
        """Return each row once with its summed weights, in the order of `tree`."""
        tree = self.tree()
        frames = self.frames.take(runs(tree.starts, tree.lengths))
        return Tallies(frames, tree.lengths, tree.heads, tree.samples, tree.periods)


class Tree(NamedTuple):
    """Distinct rows in order. Row i has `frames[starts[i] : starts[i] + lengths[i]]`, leaf first."""

    frames: Labels
    starts: Ints
    lengths: Ints
    heads: Ints
    samples: Ints
    periods: Ints
    shared: Ints
    """How many frames from the root repeat the row before, under the same head. That is most of them."""

    def own_frames(self) -> Labels:
        """Return the rest of each row's frames, towards the leaf."""
        counts = self.lengths - self.shared
        return self.frames.take(runs(self.starts + counts - 1, counts, -1))


def totals(groups: Ints | Labels, weights: Ints, size: int) -> Ints:
    """Sum `weights` by group. `np.bincount` would round periods to floats."""
    sums = np.zeros(size, np.int64)
    np.add.at(sums, groups, weights)
    return sums
