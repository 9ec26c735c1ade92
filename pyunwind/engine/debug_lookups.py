"""Asking modules for inlined functions and lines, on several cores if the recording leaves some idle."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from pyunwind.engine.workers import Worker, in_parallel

if TYPE_CHECKING:
    from pyunwind.binary.module import Module
    from pyunwind.columnar.arrays import Ints, Unsigned

T = TypeVar("T")

BYTES_PER_JOB = 2 << 20
"""With less debug information than this to read, another process costs more than it saves."""
SITES_PER_PIECE = 64
PIECES_PER_JOB = 4


def look_up(
    question: Callable[[Module, list[int]], list[T]],
    groups: Iterable[tuple[Module, Ints, Unsigned]],
    jobs: int,
) -> list[tuple[Ints, list[T]]]:
    """Take each module with some rows and their offsets. Return runs of those rows, with their answers."""
    groups = [group for group in groups if group[0].debug_size]
    jobs = min(jobs, sum(module.debug_size for module, _, _ in groups) // BYTES_PER_JOB)
    pieces = []
    # Neighbours share their compilation units. A module that cannot be divided is begun first.
    for module, rows, offsets in sorted(groups, key=lambda group: len(group[1])):
        count = min(len(rows) // SITES_PER_PIECE, PIECES_PER_JOB * jobs) if jobs > 1 else 1
        pieces += [(module, rows[run], offsets[run]) for run in np.array_split(offsets.argsort(), count or 1)]

    def job(worker: Worker) -> list[tuple[Ints, list[T]]]:
        own = (piece for index, piece in enumerate(pieces) if worker.claims(index))
        return [(rows, question(module, offsets.tolist())) for module, rows, offsets in own]

    if min(jobs, len(pieces)) <= 1:
        return job(Worker())
    return [run for runs in in_parallel(job, min(jobs, len(pieces)), in_turn=False) for run in runs]
