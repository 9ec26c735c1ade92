"""The stacks of a batch, as flat columns."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import row_bounds, runs
from pyunwind.rule import STOPS, Method, Stop
from pyunwind.walk.node import (
    back_of,
    how_number,
    how_of,
    site_of,
    with_site,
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
        self.bounds = self._walked_bounds = row_bounds(self.lengths)

    @cached_property
    def nodes(self) -> Ints:
        return self._flatten("node")

    @cached_property
    def pcs(self) -> Ints:
        """The pc, then return addresses."""
        return self._flatten("pc")

    @cached_property
    def sites(self) -> Ints:
        return site_of(self.nodes)

    @cached_property
    def addresses(self) -> Unsigned:
        """The pc, or in a caller an address inside the call instruction."""
        addresses: Ints = self.pcs - back_of(self.nodes)
        return addresses.view(np.uint64)

    @cached_property
    def hows(self) -> Ints:
        """Indices into `HOWS`. A node tells how its frame was left, which is how the next was found."""
        hows, recorded = np.roll(how_of(self.nodes), 1), self._recorded
        known = how_number(Method.RECORDED) if recorded.how is None else recorded.how
        hows[runs(self.bounds[:-1], recorded.lengths)] = known
        first_walked = (self.bounds[:-1] + recorded.lengths)[self.lengths > recorded.lengths]
        hows[first_walked] = how_number(Method.SAMPLED)
        return hows

    def frame_sps(self) -> Ints:
        """Return the sp of each frame, if the walk kept them, before `extend`. A recorded frame has 0."""
        return self._flatten("sp")

    def replace_leaves(self, samples: Ints, sites: Ints, pcs: Ints) -> None:
        """Give some samples' first unwound frames other addresses. This comes before any other use."""
        leaves = self.bounds.take(samples) + self.recorded.take(samples)
        self.nodes[leaves] = with_site(self.nodes.take(leaves), sites)
        self.pcs[leaves] = pcs

    def cut_to_leaves(self, samples: Ints, stop: Stop) -> None:
        """Drop all but the first of some samples' unwound frames."""
        lengths = self.lengths.copy()
        lengths[samples] = self.recorded.take(samples) + 1
        kept = runs(self.bounds[:-1], lengths)
        self._set_frames(lengths, *(column.take(kept) for column in (self.nodes, self.pcs, self.hows)))
        self.stop[samples], self.last_sp[samples] = STOPS.index(stop), self.sp.take(samples)

    def extend(self, samples: Ints, callers: Chains, method: Method) -> None:
        """Add frames at the outer ends of some samples, which are in ascending order."""
        at = np.repeat(self.bounds.take(samples + 1), callers.lengths)
        lengths = self.lengths.copy()
        lengths[samples] += callers.lengths
        columns = (self.nodes, callers.node), (self.pcs, callers.pc), (self.hows, how_number(method))
        self._set_frames(lengths, *(np.insert(old, at, new) for old, new in columns))

    def _set_frames(self, lengths: Ints, nodes: Ints, pcs: Ints, hows: Ints) -> None:
        self.lengths, self.bounds = lengths, row_bounds(lengths)
        self.nodes, self.pcs, self.hows = nodes, pcs, hows
        for derived in ("sites", "addresses"):
            vars(self).pop(derived, None)

    def _flatten(self, field: str) -> Ints:
        """Lay out the frames as they were recorded and walked."""
        bounds, recorded = self._walked_bounds, getattr(self._recorded, field)
        total = bounds[-1]
        flat = np.empty(total + max((len(walk.levels) for _, walk in self._walks), default=0), np.int64)
        flat[runs(bounds[:-1], self._recorded.lengths)] = 0 if recorded is None else recorded
        for samples, walk in self._walks:
            first = (bounds[:-1] + self._recorded.lengths).take(samples)
            flat[runs(first.take(walk.stepped), walk.rows.lengths)] = getattr(walk.rows, field)
            first[walk.stepped] = total  # Their abandoned beginnings go to the spare room at the end.
            for depth, level in enumerate(walk.levels):
                flat[depth:][first.take(level.sample)] = getattr(level, field)
        kept = flat[:total]
        if field == "sp" and len(self.nodes) != total:
            return kept.take(runs(bounds[:-1], self.lengths))
        return kept
