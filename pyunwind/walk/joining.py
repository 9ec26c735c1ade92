"""Finishing stacks that outran their dumps, from other samples of the same thread.

A *witness* of a frame is another stack that has it at the same sp, and shows its caller. That is
evidence, not proof: the thread may have left the frame and come back by another way between two samples.
So a caller is taken only if all witnesses name it, there is one before and one after in time, and the
stack bytes from the frame's saved registers upwards stayed the same between those two, as far as both
dumps reach. Its own variables may change, for its callees write to them.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import differs_from_previous, row_bounds
from pyunwind.rule import STOPS, Stop
from pyunwind.walk.stacks import Chains

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.walk.stacks import Stacks

MOST_JOINED_FRAMES = 1 << 23
"""For the stacks of one call together. Those that are not whole by then stay as they were."""
_SAVED_BYTES = 64
"""The top of a frame, where x86-64 has the return address and the registers that it saves."""
_ROOT, _UNSEEN = 0, 1
"""In place of a caller's key: there is none, or the stack ended before it."""
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64).view(np.int64)
"""Odd numbers with no pattern, from the generator splitmix64."""


class Testimony(NamedTuple):
    """The unwound frames of some samples in time order. The first four columns have an item per frame."""

    key: Ints
    """A hash of the thread, the pc and the sp."""
    node: Ints
    pc: Ints
    sp: Ints
    depth: Ints
    stop: Ints
    dump_start: Ints
    dumps: list[memoryview]

    @classmethod
    def of(cls, stacks: Stacks, threads: Ints, dumps: list[memoryview]) -> Testimony:
        sps = stacks.frame_sps()
        walked = sps != 0
        sample = np.repeat(np.arange(len(threads)), stacks.lengths)[walked]
        node, pc, sp = stacks.nodes[walked], stacks.pcs[walked], sps[walked]
        key = np.zeros(len(pc), np.int64)
        for column, mixer in zip((threads.take(sample), pc, sp), _MIXERS, strict=True):
            key = (key ^ (key >> 32) ^ column) * mixer
        depth = np.bincount(sample, minlength=len(threads))
        return cls(key, node, pc, sp, depth, stacks.stop.copy(), stacks.sp, dumps)


class Witnesses:
    """The frames of a stretch of time. Its samples are numbered through all the parts."""

    def __init__(self, parts: Sequence[Testimony]) -> None:
        columns = (np.concatenate(column) for column in zip(*(part[:-1] for part in parts), strict=True))
        self._key, self._node, self._pc, self._sp, self._depth, self._stop, self._dump_start = columns
        self._dumps = [dump for part in parts for dump in part.dumps]
        self._last = row_bounds(self._depth)[1:] - 1
        self._sample = np.repeat(np.arange(len(self._depth)), self._depth)
        self._changed_below = cache(self._end_of_difference)

        self._caller = np.roll(self._key, -1)
        walked = self._depth > 0
        is_whole = self._stop[walked] == STOPS.index(Stop.COMPLETE)
        self._caller[self._last[walked]] = np.where(is_whole, _ROOT, _UNSEEN)
        frames = (self._caller != _UNSEEN).nonzero()[0]
        self._frames = frames.take(self._key.take(frames).argsort(kind="stable"))
        """Those that show their caller, by key and then by time."""
        keys = self._key.take(self._frames)
        is_first = differs_from_previous(keys)
        self._keys, self._group = keys[is_first], is_first.cumsum() - 1
        self._order = self._group * len(self._depth) + self._sample.take(self._frames)
        self._disputed = np.zeros(len(self._keys), np.bool_)
        self._disputed[self._group[differs_from_previous(self._caller.take(self._frames)) & ~is_first]] = True

    def join(self, first: int, end: int) -> tuple[Ints, Chains]:
        """Return those samples of a range whose stacks can be made whole, and the frames that they lack."""
        is_short = (self._stop == STOPS.index(Stop.DUMP_EXHAUSTED)) & (self._depth > 0)
        samples = first + is_short[first:end].nonzero()[0]
        frames, is_whole = self._last.take(samples), np.zeros(end, np.bool_)
        found, room = [np.zeros((2, 0), np.int64)], MOST_JOINED_FRAMES if len(self._keys) else 0
        while 0 < len(samples) <= room:
            samples, witness = self._witnessed(samples, frames)
            at_root = self._caller.take(witness) == _ROOT
            is_whole[samples[at_root]] = True
            samples, frames = samples[~at_root], witness[~at_root] + 1
            found.append(np.array([samples, frames]))
            room -= len(samples)
        samples, frames = np.hstack(found)
        kept = is_whole.take(samples).nonzero()[0]
        frames = frames.take(kept.take(samples.take(kept).argsort(kind="stable")))
        lengths = np.bincount(samples.take(kept), minlength=end)[is_whole]
        return is_whole.nonzero()[0], Chains(lengths, self._node.take(frames), self._pc.take(frames))

    def _witnessed(self, samples: Ints, frames: Ints) -> tuple[Ints, Ints]:
        """Return the samples whose `frames` have a caller that can be trusted, and a witness of each."""
        keys = self._key.take(frames)
        group = self._keys.searchsorted(keys).clip(max=len(self._keys) - 1)
        after = self._order.searchsorted(group * len(self._depth) + samples)
        sound = (self._keys.take(group) == keys) & ~self._disputed.take(group)
        sound &= (after > 0) & (after < len(self._order))
        for neighbour in (after - 1, after):
            sound &= self._group.take(neighbour, mode="clip") == group
        samples, sps, after = samples[sound], self._sp.take(frames[sound]), after[sound]
        earlier, later = self._frames.take(after - 1), self._frames.take(after)
        tops = np.where(self._caller.take(earlier) == _ROOT, sps, self._sp.take(earlier + 1, mode="clip"))
        lowest = np.maximum(sps, tops - _SAVED_BYTES)
        same = self._unchanged(self._sample.take(earlier), self._sample.take(later), lowest)
        return samples[same], earlier[same]

    def _unchanged(self, ones: Ints, others: Ints, lowest: Ints) -> Flags:
        """Return for pairs of samples whether their dumps agree from an address upwards."""
        pairs, inverse = np.unique(ones * len(self._depth) + others, return_inverse=True)
        ends = [self._changed_below(*divmod(pair, len(self._depth))) for pair in pairs.tolist()]
        return np.array(ends, np.int64).take(inverse) <= lowest

    def _end_of_difference(self, one: int, other: int) -> int:
        """Return the address after the highest byte in which two dumps differ, or 0."""
        start = max(self._dump_start.item(one), self._dump_start.item(other))
        left, right = (self._dumps[each][start - self._dump_start.item(each) :] for each in (one, other))
        size = min(len(left), len(right))
        differing = np.frombuffer(left[:size], np.uint8) != np.frombuffer(right[:size], np.uint8)
        last = differing.tobytes().rfind(1)
        return 0 if last < 0 else min(start + last + 1, np.iinfo(np.int64).max)
