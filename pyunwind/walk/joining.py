"""Finishing stacks that outran their dumps, from other samples of the same thread.

A *witness* of a frame is another stack that has it at the same sp, and shows its caller. That is
evidence, not proof: the thread may have left the frame and come back by another way between two samples.
So a caller is taken only if all witnesses within reach name it, there is one before and one after in time,
and the stack bytes from the frame's saved registers upwards stayed the same between those two, as far as
both dumps go. Its own variables may change, for its callees write to them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import differs_from_previous, row_bounds
from pyunwind.rule import STOPS, Stop
from pyunwind.walk.stacks import Chains

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer, Flags, Ints
    from pyunwind.walk.stacks import Stacks

MOST_JOINED_FRAMES = 1 << 23
"""For the stacks of one call together. Those that are not whole by then stay as they were."""
_SAVED_BYTES = 64
"""The top of a frame, where x86-64 has the return address and the registers that it saves."""
_BYTES_PER_SAMPLE, _BYTES_PER_FRAME = 512, 128
"""Roughly, with the tables that are made to join them."""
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
    dump_size: Ints
    dump_shift: Ints
    """position in `data` = address + shift"""
    data: Buffer

    @classmethod
    def of(cls, stacks: Stacks, threads: Ints, data: Buffer, dump_at: Ints, dump_size: Ints) -> Testimony:
        sps = stacks.frame_sps()
        walked = sps != 0
        depth = np.diff(row_bounds(walked).take(stacks.bounds))
        node, pc, sp = stacks.nodes[walked], stacks.pcs[walked], sps[walked]
        key = np.zeros(len(pc), np.int64)
        for column, mixer in zip((np.repeat(threads, depth), pc, sp), _MIXERS, strict=True):
            key = (key ^ (key >> 32) ^ column) * mixer
        return cls(
            key, node, pc, sp, depth, stacks.stop.copy(), stacks.sp, dump_size, dump_at - stacks.sp, data
        )

    @property
    def weights(self) -> Ints:
        """The memory that each sample takes until it is forgotten, without its dump."""
        return _BYTES_PER_SAMPLE + _BYTES_PER_FRAME * self.depth


class Witnesses:
    """The frames of a stretch of time. Its samples are numbered through all the parts.

    A stack heeds the samples before and after it whose weights add up to `reach`, wherever the parts end.
    """

    def __init__(self, parts: Sequence[Testimony], reach: int) -> None:
        columns = (np.concatenate(column) for column in zip(*(part[:-1] for part in parts), strict=True))
        self._all = every = Testimony._make([*columns, b""])
        self._data = [part.data for part in parts for _ in range(len(part.depth))]
        self._count, self._last = len(every.depth), every.depth.cumsum() - 1
        passed = every.weights.cumsum()
        self._limits = row_bounds(every.depth).take(
            passed.searchsorted([passed - reach, passed, passed + reach])
        )
        """For each sample the first frame within reach, its own first, and the first that is out of reach."""

        self._caller = np.roll(every.key, -1)
        walked = every.depth > 0
        is_whole = every.stop[walked] == STOPS.index(Stop.COMPLETE)
        self._caller[self._last[walked]] = np.where(is_whole, _ROOT, _UNSEEN)
        # Sorting is several times faster than argsort, so a frame's number takes the place of some key bits.
        self._number_mask = (1 << len(every.key).bit_length()) - 1
        frames = (self._caller != _UNSEEN).nonzero()[0]
        self._sorted = np.sort((every.key.take(frames) & ~self._number_mask) | frames)
        """The frames that show their caller, by key and then by time."""
        self._frames = self._sorted & self._number_mask
        differs = (differs_from_previous(column.take(self._frames)) for column in (every.key, self._caller))
        self._story = np.logical_or(*differs).cumsum(dtype=np.int32)
        """Equal for a run of witnesses that agree."""

    def join(self, first: int, end: int) -> tuple[Ints, Chains]:
        """Return those samples of a range whose stacks can be made whole, and the frames that they lack."""
        every = self._all
        is_short = (every.stop == STOPS.index(Stop.DUMP_EXHAUSTED)) & (every.depth > 0)
        samples = first + is_short[first:end].nonzero()[0]
        frames, is_whole = self._last.take(samples), np.zeros(end, np.bool_)
        compared = np.full(end, -1)
        found, room = [np.zeros((2, 0), np.int64)], MOST_JOINED_FRAMES if len(self._frames) else 0
        while 0 < len(samples) <= room:
            samples, earlier, later = self._witnessed(samples, frames)
            same = self._unchanged(earlier, later, compared, samples)
            samples, witness = samples[same], earlier[same]
            at_root = self._caller.take(witness) == _ROOT
            is_whole[samples[at_root]] = True
            samples, frames = samples[~at_root], witness[~at_root] + 1
            found.append(np.array([samples, frames]))
            room -= len(samples)
        samples, frames = np.hstack(found)
        kept = is_whole.take(samples).nonzero()[0]
        frames = frames.take(kept.take(samples.take(kept).argsort(kind="stable")))
        lengths = np.bincount(samples.take(kept), minlength=end)[is_whole]
        return is_whole.nonzero()[0], Chains(lengths, every.node.take(frames), every.pc.take(frames))

    def _witnessed(self, samples: Ints, frames: Ints) -> tuple[Ints, Ints, Ints]:
        """Return the samples whose `frames` have witnesses that agree, and the nearest before and after."""
        keys = self._all.key.take(frames)
        low, after, high = self._sorted.searchsorted((keys & ~self._number_mask) | self._limits[:, samples])
        sound = (low < after) & (after < high)
        sound &= self._story.take(low, mode="clip") == self._story.take(high - 1)
        sound &= self._all.key.take(self._frames.take(after - 1)) == keys
        after = after[sound]
        return samples[sound], self._frames.take(after - 1), self._frames.take(after)

    def _unchanged(self, earlier: Ints, later: Ints, compared: Ints, samples: Ints) -> Flags:
        """Return for pairs of witnesses whether their dumps agree from the frame's saved registers upwards.

        `compared` has for each of the `samples` the pair that passed at a lower frame, and so passes again.
        """
        pairs = self._last.searchsorted(earlier) * self._count + self._last.searchsorted(later)
        same: Flags = compared.take(samples) == pairs
        compared[samples] = pairs
        frames, firsts, inverse = np.unique(earlier[~same], return_index=True, return_inverse=True)
        every, both = self._all, np.array(np.divmod(pairs[~same].take(firsts), self._count))
        sps = every.sp.take(frames)
        tops = np.where(self._caller.take(frames) == _ROOT, sps, every.sp.take(frames + 1, mode="clip"))
        starts = every.dump_start.take(both)
        lowest = np.maximum(np.maximum(sps, tops - _SAVED_BYTES), starts.max(axis=0))
        sizes = (starts - lowest + every.dump_size.take(both)).min(axis=0).clip(0)
        rows = np.vstack([both, lowest + every.dump_shift.take(both), sizes]).T.tolist()
        data = self._data  # Memory views are compared item by item, bytes at once.
        agree = [bytes(data[i][a : a + size]) == bytes(data[j][b : b + size]) for i, j, a, b, size in rows]
        same[~same] = np.array(agree, np.bool_).take(inverse)
        return same
