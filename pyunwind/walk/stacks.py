"""The stacks of a batch, as flat columns."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import row_bounds, runs
from pyunwind.rule import Method
from pyunwind.walk.node import (
    back_of,
    how_number,
    how_of,
    site_of,
)

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints, Unsigned
    from pyunwind.walk.replay.lockstep import Level


class Chains(NamedTuple):
    """The frames of some samples, one sample after the other."""

    lengths: Ints
    node: Ints
    pc: Ints
    how: Ints | None = None
    """How each frame was found, where that is known apart from the nodes."""
    sp: Ints | None = None


class Walked(NamedTuple):
    """What a walk made of some samples. The first five columns have an item per sample."""

    depth: Ints
    stop: Ints
    sp: Ints
    last_sp: Ints
    stepped: Ints
    """The samples whose frames are in `rows`. They may have left a beginning in `levels` too."""
    rows: Chains
    levels: list[Level]


class Stacks:
    """Sample i has the frames from `bounds[i]` to `bounds[i + 1]`, leaf first.

    Its first `recorded[i]` frames come from the recording's own callchain; the rest were unwound.
    """

    def __init__(self, recorded: Chains, stop: Ints, walks: list[tuple[Ints, Walked]]) -> None:
        self._recorded = recorded
        self._walks = walks
        self.recorded = recorded.lengths
        self.stop = stop
        """Indices into `STOPS`."""
        depth, self.sp, self.last_sp = np.zeros((3, len(stop)), np.int64)
        """The sampled sp, and that of the outermost frame that was reached."""
        for samples, walk in walks:
            depth[samples], self.sp[samples], self.last_sp[samples] = walk.depth, walk.sp, walk.last_sp
            stop[samples] = walk.stop
        self.lengths = self.recorded + depth
        self.bounds = row_bounds(self.lengths)

    @cached_property
    def sites(self) -> Ints:
        return site_of(self._nodes)

    @cached_property
    def addresses(self) -> Unsigned:
        """The pc, or in a caller an address inside the call instruction."""
        addresses: Ints = self._flatten("pc") - back_of(self._nodes)
        return addresses.view(np.uint64)

    @cached_property
    def hows(self) -> Ints:
        """Indices into `HOWS`. A node tells how its frame was left, which is how the next was found."""
        hows = np.roll(how_of(self._nodes), 1)
        hows[runs(self.bounds[:-1], self.recorded)] = how_number(Method.RECORDED)
        hows[(self.bounds[:-1] + self.recorded)[self.lengths > self.recorded]] = how_number(Method.SAMPLED)
        return hows

    @cached_property
    def _nodes(self) -> Ints:
        return self._flatten("node")

    def _flatten(self, field: str) -> Ints:
        total = self.bounds[-1]
        flat = np.empty(total + max((len(walk.levels) for _, walk in self._walks), default=0), np.int64)
        flat[runs(self.bounds[:-1], self.recorded)] = getattr(self._recorded, field)
        for samples, walk in self._walks:
            first = (self.bounds[:-1] + self.recorded).take(samples)
            flat[runs(first.take(walk.stepped), walk.rows.lengths)] = getattr(walk.rows, field)
            first[walk.stepped] = total  # Their abandoned beginnings go to the spare room at the end.
            for depth, level in enumerate(walk.levels):
                flat[depth:][first.take(level.sample)] = getattr(level, field)
        return flat[:total]


Rows = Chains  # Being renamed.
