"""`--join-stacks` in one pass and bounded memory: batches wait until later samples have had their say."""

from __future__ import annotations

import mmap
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

import numpy as np

from pyunwind.columnar.arrays import row_bounds, runs
from pyunwind.perfdata.trimming import trimmed
from pyunwind.rule import STOPS, Method, Stop
from pyunwind.walk.joining import Testimony, Witnesses
from pyunwind.walk.stacks import Chains

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer
    from pyunwind.perfdata.batch import Batch
    from pyunwind.walk.stacks import Stacks

WITNESS_BYTES = 96 << 20
"""A stack has this much of earlier samples as witnesses, and as much of later ones.

A stream's records count too, as they must be copied. A file's are read where they lie.
"""
_LEAST_BATCH_BYTES = 1 << 20
"""What a batch counts as at least, so that those of a nearly idle program do not wait for long."""


class _Part(NamedTuple):
    """What a batch can tell, and the memory that this takes."""

    testimony: Testimony
    size: int


def joined(unwound: Iterable[tuple[Batch, Stacks]], max_depth: int) -> Iterator[tuple[Batch, Stacks]]:
    """Yield the same batches in the same order, with the stacks that could be joined made whole."""
    earlier: deque[_Part] = deque()
    waiting: deque[tuple[Batch, Stacks, _Part]] = deque()

    def release(count: int) -> Iterator[tuple[Batch, Stacks]]:
        parts = [part.testimony for part in (*earlier, *(part for _, _, part in waiting))]
        first, witnesses = sum(len(part.testimony.depth) for part in earlier), None
        for _ in range(count):
            batch, stacks, part = waiting.popleft()
            if _has_short(stacks):
                witnesses = witnesses or Witnesses(parts, WITNESS_BYTES)
                _finish(stacks, witnesses, first, max_depth)
                if _is_mapped_file(batch.data):  # Comparing has brought back pages that the reader let go of.
                    batch.data.madvise(mmap.MADV_DONTNEED)
            first += len(batch)
            earlier.append(part)
            yield batch, stacks
        excess = sum(part.size for part in earlier) - WITNESS_BYTES
        while earlier and earlier[0].size <= excess:
            excess -= earlier.popleft().size

    for batch, stacks in unwound:
        is_copied = not _is_mapped_file(batch.data)
        batch = trimmed(batch) if is_copied else batch
        testimony = Testimony.of(stacks, batch.tid, batch.data, batch.stack_at, batch.stack_size)
        size = max(int(testimony.weights.sum()) + len(batch.data) * is_copied, _LEAST_BATCH_BYTES)
        waiting.append((batch, stacks, _Part(testimony, size)))
        sizes = np.array([part.size for _, _, part in waiting])
        later = sizes.sum() - sizes.cumsum()
        if later[0] + sizes[0] > 2 * WITNESS_BYTES:  # Many at once share the cost of the tables.
            yield from release(int((later >= WITNESS_BYTES).sum()))
        while waiting and not _has_short(waiting[0][1]):
            yield from release(1)
    yield from release(len(waiting))


def _has_short(stacks: Stacks) -> bool:
    return bool((stacks.stop == STOPS.index(Stop.DUMP_EXHAUSTED)).any())


def _finish(stacks: Stacks, witnesses: Witnesses, first: int, max_depth: int) -> None:
    samples, callers = witnesses.join(first, first + len(stacks.stop))
    samples -= first
    lengths = np.minimum(callers.lengths, max_depth - (stacks.lengths - stacks.recorded).take(samples))
    kept = runs(row_bounds(callers.lengths)[:-1], lengths)
    stacks.extend(samples, Chains(lengths, callers.node.take(kept), callers.pc.take(kept)), Method.JOINED)
    is_cut = lengths < callers.lengths
    stacks.stop[samples] = np.where(is_cut, STOPS.index(Stop.DEPTH_LIMIT), STOPS.index(Stop.JOINED))


def _is_mapped_file(data: Buffer) -> TypeGuard[mmap.mmap]:
    """A file's records stay where they are, but a stream's buffer is refilled."""
    with memoryview(data) as view:
        return view.readonly and isinstance(data, mmap.mmap)
