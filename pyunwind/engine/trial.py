"""Holding the samples against the code of files that nothing else proves to be the ones that ran.

In the right file a return address follows a call, and in another build it seldom does. No verdict is kept
from batch to batch, so it cannot matter which worker gets which.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.file_module import FileModule
from pyunwind.columnar.arrays import distinct, groups, word_view
from pyunwind.rule import STOPS, TABLE_METHODS, Stop
from pyunwind.walk.inference.tableless import reader_of
from pyunwind.walk.node import HOWS, back_of

if TYPE_CHECKING:
    from pyunwind.binary.module import Module
    from pyunwind.columnar.arrays import Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.walk.sites import Sites
    from pyunwind.walk.stacks import Stacks

    Witness = tuple[FileModule, int, bool]
    """A file, an offset in it, and whether that is known to be a return address or only may be one."""

MOST_FRAMES = 2048
"""A batch's witnesses are chosen from so many of its frames."""
MOST_WITNESSES = 16
"""Per file, from the frames or from one stack dump."""
MOST_DUMPS = 2
LEAST_DISSENT = 1 / 3
"""Of a file's witnesses. A right file has odd ones too: a stale word, the place where a signal came."""
_BROKEN = [STOPS.index(Stop.BAD_UNWIND_INFO), STOPS.index(Stop.NO_UNWIND_INFO)]


def _spread(items: Ints, most: int) -> Ints:
    return items[:: -(-len(items) // most) or 1]


class Trial:
    """Tries the files that a batch's stacks pass through."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._testimony: dict[Witness, bool | None] = {}

    def refutes(self, batch: Batch, stacks: Stacks) -> bool:
        """Take the files that the stacks contradict out of `batch.spaces`. Tell if there were any."""
        modules = enumerate(self._sites.modules)
        on_trial = {number: one for number, one in modules if isinstance(one, FileModule) and one.is_on_trial}
        if not on_trial:
            return False
        votes: dict[FileModule, dict[int, bool]] = defaultdict(dict)
        for witness in (*self._in_dumps(on_trial, batch, stacks), *self._in_frames(on_trial, stacks)):
            if witness not in self._testimony:
                self._testimony[witness] = _agrees(*witness)
            if (agrees := self._testimony[witness]) is not None:
                votes[witness[0]][witness[1]] = agrees
        stand_ins: dict[Module | None, Module] = {
            module: module.refuted
            for module, cast in votes.items()
            # It takes more than one witness to overrule a build id.
            if len(cast) - sum(cast.values()) >= max(len(cast) * LEAST_DISSENT, 1 + bool(module.build_id))
        }
        if stand_ins:
            batch.spaces = [
                space.after(
                    one._replace(module=stand_ins[one.module])
                    for one in space.items
                    if one.module in stand_ins
                )
                for space in batch.spaces
            ]
        return bool(stand_ins)

    def _in_frames(self, on_trial: dict[int, FileModule], stacks: Stacks) -> Iterator[Witness]:
        """List return addresses that tables led to."""
        sites, frames = self._sites, _spread(np.arange(stacks.bounds[-1]), MOST_FRAMES)
        by_table = np.array([method in TABLE_METHODS for method, _ in HOWS])
        frames = frames[by_table.take(stacks.hows.take(frames))]
        # The first frame of a thread or a coroutine is made by hand.
        samples = stacks.bounds.searchsorted(frames, "right") - 1
        is_whole = stacks.stop.take(samples) == STOPS.index(Stop.COMPLETE)
        frames = frames[~is_whole | (frames + 1 < stacks.bounds.take(samples + 1))]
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


def _agrees(module: FileModule, offset: int, is_return: bool) -> bool | None:
    """Tell whether the code has a call before an offset. None: that it has not says nothing."""
    elf = module.elf
    reader = reader_of(elf.arch, module) if elf and elf.arch else None
    if not elf or not reader or (before := elf.code_address(offset - 1)) is None:
        return None
    if reader.code.call_before(address := before + 1):
        return True
    # Any other word may point at a function, or at constants that share the code's segment.
    symbol = reader.code.symbol(address)
    is_start = symbol is not None and symbol.start == address & ~reader.code.arch.mode_bits
    return False if not is_start and (is_return or symbol) else None
