"""Copying a batch without the unused parts of its stack dumps, which are most of its bytes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.columnar.arrays import WordArray, row_bounds, word_view
from pyunwind.perfdata.batch import Batch
from pyunwind.perfdata.constants import MAX_RECORD_SIZE
from pyunwind.perfdata.stored import RECORD_SIZE_AT

if TYPE_CHECKING:
    from pyunwind.columnar.byte_order import ByteOrder


def trimmed(batch: Batch, spare: int = 0) -> Batch:
    """Return a batch with its own copy of `batch.records`, whose dumps end where `batch.stack_size` says.

    Each sample's record ends with `spare` more bytes. The positions of samples that have no record are void.
    """
    records = batch.records
    at, samples, rows = np.intersect1d(batch.record_at, records.at, return_indices=True)
    # A record begins with its type, which is a small number.
    byte_order: ByteOrder = "big" if len(at) and not batch.data[at.item(0)] else "little"
    stack_at, valid = batch.stack_at.take(samples), batch.stack_size.take(samples)
    dumped = WordArray(batch.data, "i8", byte_order)[stack_at - 8] * (valid > 0)
    room = (MAX_RECORD_SIZE - spare - records.size.take(rows) + dumped) & -8
    kept = np.minimum((valid + 7) & -8, np.minimum(dumped, room.clip(0)))

    # A record is copied in two pieces, with a gap between them.
    first, gap = records.size.copy(), np.zeros_like(records.size)
    first[rows], gap[rows] = (stack_at + kept - at) * (valid > 0), dumped - kept
    sizes = records.size - gap
    second = sizes - first
    sizes[rows] += spare
    bounds = row_bounds(sizes)
    data, places = np.empty(bounds.item(-1), np.uint8).data, bounds[:-1]
    pieces = np.hstack([[records.at, places, first], [records.at + first + gap, places + first, second]])
    with memoryview(batch.data) as source:
        # One `join` would keep other threads from running, and so `record` from reading, for too long.
        for start, place, length in zip(*pieces[:, pieces[-1] > 0].tolist(), strict=True):
            data[place : place + length] = source[start : start + length]

    shift, valid, cut = places.take(rows) - at, np.minimum(valid, kept), kept < dumped
    words, dump_at = WordArray(data, "i8", byte_order), (stack_at + shift)[cut]
    words[dump_at - 8], words[dump_at + kept[cut]] = kept[cut], valid[cut]
    word_view(data, "u2", byte_order)[places.take(rows) + RECORD_SIZE_AT] = sizes.take(rows)
    own = at.searchsorted(batch.record_at)  # The members of a read group share one record.
    shift, valid = np.append(shift, 0).take(own), np.append(valid, 0).take(own)
    moved = {name: column + shift for name, column in vars(batch).items() if name.endswith("_at")}
    records = records._replace(at=places, size=sizes)
    return Batch(**vars(batch) | moved | {"data": data, "records": records, "stack_size": valid})
