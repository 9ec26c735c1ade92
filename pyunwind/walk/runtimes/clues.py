"""What frames in generated code have to show: registers and stack words, an array item per frame."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.jit.lookup import listed_many
from pyunwind.columnar.arrays import Numbering, groups, runs, unsigned
from pyunwind.rule import StackEnds

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pyunwind.arch import Arch
    from pyunwind.backends.base import FrameState
    from pyunwind.binary.mappings import Mappings, Page
    from pyunwind.columnar.arrays import Flags, Ints, Unsigned, WordArray
    from pyunwind.walk.snapshots import Snapshots


class _Batch:
    """The registers and stacks of many samples."""

    def __init__(self, snapshots: Snapshots, words: WordArray, shift: Ints) -> None:
        self._snapshots, self._words, self._shift = snapshots, words, shift

    def register(self, sample: Ints, number: int) -> Ints:
        slot = self._snapshots.layout.slots.get(number)
        return sample * 0 if slot is None else self._words[self._snapshots.register_at(slot).take(sample)]

    def load(self, sample: Ints, addresses: Ints) -> Ints:
        snapshots = self._snapshots
        positions = addresses + self._shift.take(sample)
        within = positions - snapshots.stack_at.take(sample)
        is_there = (within >= 0) & (within <= snapshots.stack_size.take(sample) - snapshots.arch.word_size)
        return self._words[positions * is_there] * is_there


class _OneFrame:
    def __init__(self, frame: FrameState) -> None:
        self._frame = frame

    def register(self, sample: Ints, number: int) -> Ints:
        return _signed(self._frame.registers.get(number, 0)).take(sample)

    def load(self, sample: Ints, addresses: Ints) -> Ints:
        words = np.zeros(len(addresses), np.uint64)
        for index, address in enumerate(addresses.tolist()):
            with suppress(StackEnds):
                words[index] = self._frame.load(address, self._frame.arch.word_size)
        return words.view(np.int64)


def _signed(*words: int) -> Ints:
    return unsigned(words).view(np.int64)


@lru_cache(64)
def _edges(root: Page) -> Unsigned:
    """Return the start and the end of each mapping in turn."""
    return np.array([edge for item in root.overlapping(0, root.end) for edge in item[:2]], np.uint64)


class Clues:
    """A register or word that was not recorded reads as 0."""

    pc: Ints
    sp: Ints
    frame_pointer: Ints
    start: Ints
    end: Ints
    """Of each frame's function."""

    def __init__(
        self, arch: Arch, source: _Batch | _OneFrame, spaces: Sequence[Mappings], columns: Ints
    ) -> None:
        self.arch, self._source, self._spaces = arch, source, spaces
        self._columns = columns
        self._sample, self._space, self.pc, self.sp, self.frame_pointer = columns

    @classmethod
    def of_batch(
        cls, snapshots: Snapshots, words: WordArray, shift: Ints, sample: Ints, pc: Ints, sp: Ints, fp: Ints
    ) -> Clues:
        """`shift` turns each sample's addresses into positions in `words`. Only leaves have registers."""
        columns = np.array([sample, snapshots.space.take(sample), pc, sp, fp])
        return cls(snapshots.arch, _Batch(snapshots, words, shift), snapshots.spaces, columns)

    @classmethod
    def of_frame(cls, pc: int, frame: FrameState, mappings: Mappings) -> Clues:
        arch, registers = frame.arch, frame.registers
        columns = _signed(0, 0, pc, registers[arch.sp], registers.get(arch.jit_frame_pointer or 0, 0))
        return cls(arch, _OneFrame(frame), [mappings], columns[:, None])

    def __len__(self) -> int:
        return len(self.pc)

    def take(self, rows: Ints) -> Clues:
        return Clues(self.arch, self._source, self._spaces, self._columns.take(rows, axis=1))

    def register(self, number: int) -> Ints:
        return self._source.register(self._sample, number)

    def stack_word(self, index: int | Ints) -> Ints:
        """Return the word that lies `index` words above sp."""
        return self._source.load(self._sample, self.sp + index * self.arch.word_size)

    def frame_word(self, index: int) -> Ints:
        """The same, counting from the frame pointer."""
        return self._source.load(self._sample, self.frame_pointer + index * self.arch.word_size)

    def words_below_frame(self) -> Ints:
        """Return how many words lie between sp and the frame pointer."""
        return (self.frame_pointer - self.sp) // self.arch.word_size

    def slots(self, counts: Ints) -> tuple[Ints, Ints, Ints]:
        """List the first `counts` words from each sp: the frame, the index above sp, and the word."""
        frame, index = np.arange(len(self)).repeat(counts), runs(np.zeros_like(counts), counts)
        addresses = self.sp.take(frame) + index * self.arch.word_size
        return frame, index, self._source.load(self._sample.take(frame), addresses)

    def any_of(self, frames: Ints) -> Flags:
        """Return for each frame whether it is among `frames`."""
        return np.bincount(frames, minlength=len(self)) > 0

    def holds(self, addresses: Ints) -> Flags:
        """Whether each address lies in its frame's function."""
        return (self.start <= addresses) & (addresses < self.end)

    def has_record_on_top(self) -> Flags:
        """Whether the stack looks as it does just after the frame pointer is pushed."""
        is_on_top: Flags = self.stack_word(0) == self.frame_pointer
        return is_on_top & self.is_code(self.stack_word(1))

    def of_mappings(self, holds: Callable[[Page], bool]) -> Flags:
        """Return for each frame whether something holds of its process's mappings."""
        used, places = np.unique(self._space, return_inverse=True)
        return np.array([holds(self._spaces[index].root) for index in used.tolist()], np.bool_).take(places)

    def is_unlisted(self, words: Ints) -> Flags:
        """Whether a word of each frame points into anonymous memory where no function is listed."""
        spaces = [self._spaces[index] for index in self._space.tolist()]
        pairs = zip(spaces, words.view(np.uint64).tolist(), strict=True)
        return np.array([one.is_unlisted(word - 1) for one, word in pairs], np.bool_)

    def is_code(self, words: Ints, frames: Ints | None = None) -> Flags:
        """Whether a word of each frame, or of `frames`, points into executable memory. It may be signed."""
        space, pc = (self._space, self.pc) if frames is None else (self._space[frames], self.pc[frames])
        used, roots = np.bincount(space).nonzero()[0], Numbering()
        root = np.zeros(len(self._spaces), np.int64)
        root[used] = roots.of([self._spaces[index].root for index in used.tolist()])
        is_code = np.zeros(len(words), np.bool_)
        for number, rows in groups(root.take(space)):
            page = roots.items_seen[number]
            edges, own = _edges(page), words.take(rows).view(np.uint64)
            own &= np.uint64(self.arch.address_mask(page.end))
            is_code[rows] = edges.searchsorted(own, "right") & 1
            # Where the generated code's own mapping was not recorded, only its runtime's list tells.
            unmapped = edges.searchsorted(pc.take(rows).view(np.uint64), "right") & 1 == 0
            if unmapped.any():
                rows = rows[unmapped]
                for _, held in listed_many(self._spaces, space.take(rows), own[unmapped].view(np.int64)):
                    is_code[rows.take(held)] = True
        return is_code
