"""Rewriting records so that samples carry callchains in place of registers and stack dumps."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.arch import for_machine
from pyunwind.columnar.arrays import WordArray, row_bounds, runs, word_view
from pyunwind.perfdata.constants import (
    CONTEXT_USER,
    MAX_RECORD_SIZE,
    RECORD_HEADER_SIZE,
    Flag,
    Record,
    SampleType,
)
from pyunwind.perfdata.header import PIPE_HEADER_RECORDS
from pyunwind.perfdata.layout import FIELD_ORDER, Words, locate
from pyunwind.perfdata.samples import by_event
from pyunwind.perfdata.stored import RECORD_SIZE_AT, Legend, StoredStacks
from pyunwind.rule import STOPS, Stop

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer, Flags, Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.perfdata.header import Header
    from pyunwind.walk.stacks import Stacks

_REMOVED = SampleType.REGS_USER | SampleType.STACK_USER | SampleType.REGS_INTR
_CUT_ORDER = (SampleType.CALLCHAIN, SampleType.REGS_USER, SampleType.STACK_USER, SampleType.REGS_INTR)
_NOT_COPIED = (*PIPE_HEADER_RECORDS, Record.SAMPLE, Record.CALLCHAIN_DEFERRED)


def converted_attr(event: Event) -> bytes:
    """Return the attr that describes the event's samples once they are converted."""
    cleared = [Flag.DEFER_CALLCHAIN, Flag.DEFER_OUTPUT]
    sample_type = event.sample_type & ~_REMOVED
    if event.sample_type & SampleType.STACK_USER:
        sample_type |= SampleType.CALLCHAIN
        cleared.append(Flag.EXCLUDE_CALLCHAIN_USER)
    flags = event.field("flags") & ~sum(map(event.flag_mask, cleared))
    return event.attr_with(
        sample_type=sample_type, flags=flags, sample_regs_user=0, sample_stack_user=0, sample_regs_intr=0
    )


class Converted(NamedTuple):
    """A batch's new records."""

    data: bytearray
    record_at: Ints
    """Where each of the batch's samples lies in `data`."""


class Converter:
    """Converts one recording's batches. `saved` is for the legend."""

    def __init__(self, header: Header, saved: str = "") -> None:
        self._events, self._byte_order = header.events, header.byte_order
        self._new_legend = Legend.new(header, saved)
        self._has_tail = np.array(self._new_legend.dump_sizes) != 0
        self.legend = (not self._has_tail.any() and Legend.of(header)) or self._new_legend
        """Samples that were converted before keep their tails, and so their legend."""
        self._has_chain = np.array([event.has_stacks for event in header.events])
        machine = for_machine(header.machine)
        # Of a POWER process's chain, perf skips the slot of the link register or the one after it,
        # whichever the leaf's unwind table says is stale. With a marker in both, no frame can be lost.
        self._spare_slots = 2 if machine and machine.chain_has_link_slot else 0

    def convert(self, batch: Batch, stacks: Stacks) -> Converted:
        """Convert `batch.records`. A sample with no unwound frames keeps the chain that was recorded."""
        records, byte_order = batch.records, self._byte_order
        # The members of a read group share one record.
        at, samples, rows = np.intersect1d(batch.record_at, records.at, return_indices=True)
        writer, ends = batch.writer[samples], at + records.size[rows]
        starts, lengths = _kept_parts(self._events, Words(batch.data, byte_order), writer, at, ends)
        has_chain, has_tail, kept = self._has_chain[writer], self._has_tail[writer], lengths.sum(axis=0)

        # A frame takes a word in the chain and a byte in the tail.
        room = MAX_RECORD_SIZE - kept - 8 - has_tail * self._new_legend.tail_sizes(8 + 8 * self._spare_slots)
        unwound = (stacks.lengths - stacks.recorded)[samples] * has_tail
        chain_at, recorded = _kept_chains(batch, samples, unwound > 0)
        recorded = np.minimum(recorded, np.maximum(room, 0) // 8)
        depth = np.clip((room - 8 * recorded - 8) // 9, 0, unwound)
        has_tail &= room >= 0
        spare = self._spare_slots * ((recorded == 0) & (depth > 1))
        count = recorded + (depth > 0) + spare + depth

        sizes = np.where(np.isin(records.kind, _NOT_COPIED) | records.unreadable, 0, records.size)
        others = np.flatnonzero(sizes)
        sizes[rows] = kept + has_chain * (8 + 8 * count) + has_tail * self._new_legend.tail_sizes(depth)
        places = row_bounds(sizes)
        output = bytearray(int(places[-1]))
        _copy(batch.data, records.at[others], output, places[others], sizes[others])
        to = places[rows]
        _copy(batch.data, starts[0], output, to, lengths[0])
        word_view(output, "u2", byte_order)[to + RECORD_SIZE_AT] = sizes[rows]
        to = to + lengths[0]

        words = WordArray(output, "i8", byte_order)
        words[to[has_chain]] = count[has_chain]
        words[runs(to + 8, recorded, 8)] = batch.chain[runs(chain_at, recorded)]
        marker_at, leaf = to + 8 + 8 * recorded, (stacks.bounds[:-1] + stacks.recorded)[samples]
        frames, addresses = runs(leaf, depth), stacks.addresses.view(np.int64)
        words[runs(marker_at + 8 + 8 * spare, depth, 8)] = addresses.take(frames)
        words[runs(marker_at, (depth > 0) + spare + (spare > 0), 8)] = CONTEXT_USER
        words[marker_at[spare > 0] + 8] = addresses.take(leaf[spare > 0])
        to += has_chain * (8 + 8 * count)
        for start, length in zip(starts[1:], lengths[1:], strict=True):
            _copy(batch.data, start, output, to, length)
            to += length

        if has_tail.any():
            stop = np.where(depth < unwound, STOPS.index(Stop.DEPTH_LIMIT), stacks.stop[samples])
            extents = batch.stack_size[samples], stacks.sp[samples], stacks.last_sp[samples]
            tails = StoredStacks(has_tail, stop, depth, *extents, stacks.hows.take(frames))
            self._new_legend.write(output, places[rows + 1], tails)
        return Converted(output, np.append(places[rows], 0)[at.searchsorted(batch.record_at)])


def _kept_chains(batch: Batch, samples: Ints, unwound: Flags) -> tuple[Ints, Ints]:
    """Return where the samples' chains start, and their lengths without the user part of those `unwound`."""
    starts, lengths = row_bounds(batch.chain_length)[samples], batch.chain_length[samples]
    markers = np.append(np.flatnonzero(batch.chain == CONTEXT_USER), len(batch.chain))
    before_user = markers[np.searchsorted(markers, starts)] - starts
    return starts, np.where(unwound, np.minimum(lengths, before_user), lengths)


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
