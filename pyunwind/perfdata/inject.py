"""Rewriting records so that samples carry callchains in place of registers and stack dumps."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.columnar.arrays import WordArray, row_bounds, runs, word_view
from pyunwind.perfdata.constants import (
    CONTEXT_USER,
    MAX_RECORD_SIZE,
    RECORD_HEADER_SIZE,
    Flag,
    Record,
    Sample,
)
from pyunwind.perfdata.header import PIPE_HEADER_RECORDS
from pyunwind.perfdata.layout import FIELD_ORDER, Words, locate
from pyunwind.perfdata.samples import by_event

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer, Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event

_REMOVED = Sample.REGS_USER | Sample.STACK_USER | Sample.REGS_INTR
_CUT_ORDER = (Sample.CALLCHAIN, Sample.REGS_USER, Sample.STACK_USER, Sample.REGS_INTR)
_NOT_COPIED = (*PIPE_HEADER_RECORDS, Record.SAMPLE, Record.CALLCHAIN_DEFERRED)


def converted_attr(event: Event) -> bytes:
    """Return the attr that describes the event's samples once they are converted."""
    cleared = [Flag.DEFER_CALLCHAIN, Flag.DEFER_OUTPUT]
    sample_type = event.sample_type & ~_REMOVED
    if event.sample_type & Sample.STACK_USER:
        sample_type |= Sample.CALLCHAIN
        cleared.append(Flag.EXCLUDE_CALLCHAIN_USER)
    flags = event.field("flags") & ~sum(map(event.flag_mask, cleared))
    return event.attr_with(
        sample_type=sample_type, flags=flags, sample_regs_user=0, sample_stack_user=0, sample_regs_intr=0
    )


def convert(batch: Batch, events: list[Event], addresses: Ints, first: Ints, depth: Ints) -> bytearray:
    """Return a batch's new records. Sample i's user frames are `depth[i]` addresses from `first[i]` on.

    A sample that has none, or whose event dumps no stack, keeps the chain that was recorded.
    """
    records, byte_order = batch.records, events[0].byte_order
    # The members of a read group share one record.
    at, samples = np.unique(batch.record_at, return_index=True)
    by_position = np.argsort(records.at)
    rows = by_position[np.searchsorted(records.at, at, sorter=by_position)]
    writer = batch.writer[samples]
    types = np.array([event.sample_type & (Sample.STACK_USER | Sample.CALLCHAIN) for event in events])[writer]
    starts, lengths = _kept_parts(events, Words(batch.data, byte_order), writer, at, at + records.size[rows])
    has_chain, kept = types != 0, lengths.sum(axis=0)

    user = depth[samples] * (types & Sample.STACK_USER != 0)
    chain_bounds = row_bounds(batch.chain_length)
    chain_at, recorded = chain_bounds[samples], batch.chain_length[samples]
    markers = np.append(np.flatnonzero(batch.chain == CONTEXT_USER), len(batch.chain))
    before_user = markers[np.searchsorted(markers, chain_at)] - chain_at
    room = np.maximum(MAX_RECORD_SIZE - kept - 8, 0) // 8
    recorded = np.minimum(np.where(user > 0, np.minimum(recorded, before_user), recorded), room)
    user = np.clip(room - recorded - 1, 0, user)
    count = recorded + (user > 0) + user

    sizes = np.where(np.isin(records.kind, _NOT_COPIED) | records.unreadable, 0, records.size)
    others = np.flatnonzero(sizes)
    sizes[rows] = kept + has_chain * (8 + 8 * count)
    places = row_bounds(sizes)
    output = bytearray(int(places[-1]))
    _copy(batch.data, records.at[others], output, places[others], sizes[others])
    to = places[rows]
    _copy(batch.data, starts[0], output, to, lengths[0])
    word_view(output, "u2", byte_order)[to + 6] = sizes[rows]
    to = to + lengths[0]
    words = WordArray(output, "i8", byte_order)
    words[to[has_chain]] = count[has_chain]
    words[runs(to + 8, recorded, 8)] = batch.chain[runs(chain_at, recorded)]
    marker_at = to + 8 + 8 * recorded
    words[marker_at[user > 0]] = CONTEXT_USER
    words[runs(marker_at + 8, user, 8)] = addresses.take(runs(first[samples], user))
    to += has_chain * (8 + 8 * count)
    for start, length in zip(starts[1:], lengths[1:], strict=True):
        _copy(batch.data, start, output, to, length)
        to += length
    return output


def _kept_parts(events: list[Event], words: Words, writer: Ints, at: Ints, end: Ints) -> tuple[Ints, Ints]:
    """Return the starts and lengths of what lies around the fields of `_CUT_ORDER`, a row per part."""
    edges = np.empty((2 * len(_CUT_ORDER) + 2, len(at)), np.int64)
    edges[0], edges[-1] = at, end
    for event, own in by_event(writer):
        fields = locate(events[event], at[own], words.count)
        reached = at[own] + RECORD_HEADER_SIZE
        for bits in FIELD_ORDER:
            start, reached = fields.get(events[event].sample_type & bits, (reached, reached))
            if bits in _CUT_ORDER:
                cut = 2 * _CUT_ORDER.index(bits)
                edges[cut + 1, own], edges[cut + 2, own] = start, reached
    return edges[::2], edges[1::2] - edges[::2]


def _copy(source: Buffer, starts: Ints, output: bytearray, places: Ints, lengths: Ints) -> None:
    """Copy many ranges of bytes: whole words first, then what is left of each."""
    for kind, width, skipped, counts in (("i8", 8, 0, lengths >> 3), ("u1", 1, lengths & ~7, lengths & 7)):
        if counts.any():
            items = WordArray(source, kind, "little")[runs(starts + skipped, counts, width)]
            WordArray(output, kind, "little")[runs(places + skipped, counts, width)] = items
