"""`--join-stacks` in one pass and bounded memory: batches wait until later samples have had their say."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import row_bounds, runs
from pyunwind.perfdata.batch import Batch
from pyunwind.rule import STOPS, Method, Stop
from pyunwind.walk.joining import Testimony, Witnesses
from pyunwind.walk.stacks import Chains

if TYPE_CHECKING:
    from pyunwind.walk.stacks import Stacks

WITNESS_BYTES = 96 << 20
"""A stack has at least this much of earlier samples as witnesses, and as much of later ones."""
_BYTES_PER_FRAME = 128
"""Roughly, with the tables that are made to join them."""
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
                witnesses = witnesses or Witnesses(parts)
                _finish(stacks, witnesses, first, max_depth)
            first += len(batch)
            earlier.append(part)
            yield batch, stacks
        excess = sum(part.size for part in earlier) - WITNESS_BYTES
        while earlier and earlier[0].size <= excess:
            excess -= earlier.popleft().size

    for batch, stacks in unwound:
        batch, dumps, size = _detached(batch)
        testimony = Testimony.of(stacks, batch.tid, dumps)
        size = max(size + _BYTES_PER_FRAME * len(testimony.key), _LEAST_BATCH_BYTES)
        waiting.append((batch, stacks, _Part(testimony, size)))
        sizes = np.array([part.size for _, _, part in waiting])
        later = sizes.sum() - sizes.cumsum()
        if not _has_short(waiting[0][1]):
            yield from release(1)
        elif later[0] + sizes[0] > 2 * WITNESS_BYTES:  # Many at once share the cost of the tables.
            yield from release(int((later >= WITNESS_BYTES).sum()))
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


def _detached(batch: Batch) -> tuple[Batch, list[memoryview], int]:
    """Return a batch that outlives the next, its samples' dumps, and the bytes that were copied."""
    with memoryview(batch.data) as data:
        is_file = data.readonly
        # A file's records stay where they are, but the reader lets go of their pages.
        starts, sizes = (
            (batch.stack_at, batch.stack_size) if is_file else (batch.records.at, batch.records.size)
        )
        spans = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
        copy = b"".join([data[start:end] for start, end in spans])
    bounds, view = row_bounds(sizes), memoryview(copy)
    if is_file:
        return batch, [view[start:end] for start, end in pairwise(bounds.tolist())], len(copy)
    by_position = starts.argsort()
    record = by_position.take(starts.searchsorted(batch.record_at, sorter=by_position))
    shift = bounds.take(record) - batch.record_at
    moved = {name: column + shift for name, column in vars(batch).items() if name.endswith("_at")}
    batch = Batch(**vars(batch) | moved | {"data": copy, "records": batch.records._replace(at=bounds[:-1])})
    spans = zip(batch.stack_at.tolist(), (batch.stack_at + batch.stack_size).tolist(), strict=True)
    return batch, [view[start:end] for start, end in spans], len(copy)
