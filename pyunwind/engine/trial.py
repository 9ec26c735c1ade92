"""Holding the samples against the code of files that nothing else proves to be the ones that ran.

In the right file a return address follows a call, and in another build it seldom does.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.file_module import FileModule
from pyunwind.columnar.arrays import distinct, groups, word_view
from pyunwind.rule import STOPS, TABLE_METHODS, Stop
from pyunwind.walk.inference.tableless import reader_of
from pyunwind.walk.node import HOWS, back_of, how_of

if TYPE_CHECKING:
    from pyunwind.binary.mappings import Mappings
    from pyunwind.binary.module import Module
    from pyunwind.columnar.arrays import Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.walk.sites import Sites
    from pyunwind.walk.stacks import Stacks

    Witness = tuple[FileModule, int, bool]
    """A file, an offset in it, and whether that is known to be a return address or only may be one."""

MOST_FRAMES = 2048
"""A batch's witnesses are chosen from about so many of its frames."""
MOST_WITNESSES = 12
"""Per file, from the frames or from one stack dump. So many that agree acquit it."""
MOST_DUMPS = 2
LEAST_DISSENT = 1 / 3
"""Of a file's witnesses. A right file has odd ones too: a stale word, the place where a signal came."""
_BROKEN = [STOPS.index(Stop.BAD_UNWIND_INFO), STOPS.index(Stop.NO_UNWIND_INFO)]


class _Vote(Enum):
    AGREES = auto()
    DOUBTS = auto()
    """A word on the stack points into a function, and after no call."""
    DENIES = auto()
    """A return address follows no call."""


def _spread(items: Ints, most: int) -> Ints:
    return items[:: -(-len(items) // most) or 1]


class Trial:
    """Tries the files that a batch's stacks pass through."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._known_sites = 0
        self._testimony: dict[FileModule, dict[int, _Vote]] = defaultdict(dict)
        self._stand_ins: dict[Module | None, Module] = {}
        self._cleared: dict[Mappings, Mappings] = {}
        """The last batch's spaces without the refuted files. Walks remember what they found in each."""

    def refutes(self, batch: Batch, stacks: Stacks) -> bool:
        """Take the files that stacks contradict out of `batch.spaces`. Tell if that changed them."""
        if self._clears(batch):
            return True
        if not (on_trial := self._newly_visited()):
            return False
        for module, offset, is_return in (
            *self._in_dumps(on_trial, batch, stacks),
            *self._in_frames(on_trial, stacks),
        ):
            votes = self._testimony[module]
            if (offset not in votes or is_return) and (vote := _vote(module, offset, is_return)) is not None:
                votes[offset] = vote
        dissent = {module: _dissent(module, self._testimony[module]) for module in on_trial.values()}
        worst = max(dissent, key=dissent.__getitem__)
        if dissent[worst] < LEAST_DISSENT:
            for module in dissent:
                agreeing = sum(vote is _Vote.AGREES for vote in self._testimony[module].values())
                module.is_on_trial = agreeing < MOST_WITNESSES
            return False
        # Its tables may have led to false witnesses in other files, so those are heard anew.
        self._stand_ins[worst], self._cleared = worst.refute(), {}
        self._testimony.clear()
        self._known_sites = 0
        return self._clears(batch)

    def _newly_visited(self) -> dict[int, FileModule]:
        """Return by number the files on trial in which stacks have reached new places."""
        sites, known, self._known_sites = self._sites, self._known_sites, len(self._sites)
        suspects = {
            number: module
            for number, module in enumerate(sites.modules)
            if isinstance(module, FileModule) and module.is_on_trial
        }
        visited = np.bincount(sites.module[known:]).nonzero()[0].tolist() if suspects else []
        return {number: suspects[number] for number in visited if number in suspects}

    def _clears(self, batch: Batch) -> bool:
        if not (stand_ins := self._stand_ins):
            return False
        spaces = [
            self._cleared.get(space)
            or space.after(
                one._replace(module=stand_ins[one.module]) for one in space.items if one.module in stand_ins
            )
            for space in batch.spaces
        ]
        if spaces == batch.spaces:
            return False
        self._cleared, batch.spaces = dict(zip(batch.spaces, spaces, strict=True)), spaces
        return True

    def _in_frames(self, on_trial: dict[int, FileModule], stacks: Stacks) -> Iterator[Witness]:
        """List return addresses that tables led to."""
        sites, total = self._sites, stacks.bounds.item(-1)
        frames = np.arange(0, total, (total // MOST_FRAMES) | 1)
        samples = stacks.bounds.searchsorted(frames, "right") - 1
        leaves = stacks.bounds.take(samples) + stacks.recorded.take(samples)
        # The first frame of a thread or a coroutine is made by hand.
        ends = stacks.bounds.take(samples + 1) - (stacks.stop.take(samples) == STOPS.index(Stop.COMPLETE))
        frames = frames[(leaves < frames) & (frames < ends)]
        by_table = np.array([method in TABLE_METHODS for method, _ in HOWS])
        frames = frames[by_table.take(how_of(stacks.nodes.take(frames - 1)))]
        for number, rows in groups(sites.module.take(stacks.sites.take(frames))):
            if (module := on_trial.get(number)) and module.elf and (arch := module.elf.arch):
                own = frames.take(rows)
                back = back_of(stacks.nodes.take(own))
                offsets = sites.offset.take(stacks.sites.take(own)).view(np.int64) + back
                returns = distinct(offsets[back > (offsets & arch.mode_bits)])  # The rest were interrupted.
                yield from ((module, offset, True) for offset in _spread(returns, MOST_WITNESSES).tolist())

    def _in_dumps(self, on_trial: dict[int, FileModule], batch: Batch, stacks: Stacks) -> Iterator[Witness]:
        """Where a stack breaks in a file, list the words of its dump that point into that file."""
        is_broken = (stacks.stop == _BROKEN[0]) | (stacks.stop == _BROKEN[1])
        broken = np.flatnonzero(is_broken & (stacks.lengths > stacks.recorded))
        last_frames = stacks.bounds.take(broken + 1) - 1
        for number, rows in groups(self._sites.module.take(stacks.sites.take(last_frames))):
            if not ((module := on_trial.get(number)) and (elf := module.elf)):
                continue
            words = word_view(batch.data, f"u{elf.word_size}", elf.byte_order)
            for row in _spread(rows, MOST_DUMPS).tolist():
                sample = broken.item(row)
                mapping = batch.spaces[batch.space.item(sample)].find(stacks.addresses.item(last_frames[row]))
                if mapping:
                    at, size = batch.stack_at.item(sample), batch.stack_size.item(sample)
                    dump = words[at : at + size - size % elf.word_size : elf.word_size].astype(np.uint64)
                    inside = dump[(dump >= np.uint64(mapping.start)) & (dump < np.uint64(mapping.end))]
                    for word in list(dict.fromkeys(inside.tolist()))[:MOST_WITNESSES]:
                        yield module, word - mapping.start + mapping.offset, False


def _vote(module: FileModule, offset: int, is_return: bool) -> _Vote | None:
    """Look for a call before an offset. Return None where the lack of one says nothing."""
    elf = module.elf
    reader = reader_of(elf.arch, module) if elf and elf.arch else None
    if not elf or not reader or (before := elf.code_address(offset - 1)) is None:
        return None
    if reader.code.call_before(address := before + 1):
        return _Vote.AGREES
    # A word may point at a function, or at constants that share the code's segment.
    symbol = reader.code.symbol(address)
    if symbol and symbol.start == address & ~reader.code.arch.mode_bits:
        return None
    return _Vote.DENIES if is_return else _Vote.DOUBTS if symbol else None


def _dissent(module: FileModule, votes: dict[int, _Vote]) -> float:
    """Return the share of a file's witnesses that are against it."""
    against = [vote for vote in votes.values() if vote is not _Vote.AGREES]
    # One alone must be a return address, and cannot overrule a build id.
    is_enough = len(against) > 1 or (against == [_Vote.DENIES] and not module.build_id)
    return len(against) / len(votes) if is_enough else 0
