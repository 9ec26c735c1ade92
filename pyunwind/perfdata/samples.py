"""Decoding many samples at once into columns."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.columnar.arrays import groups, row_bounds, runs
from pyunwind.perfdata.constants import (
    CONTEXT_USER,
    CONTEXT_USER_DEFERRED,
    RECORD_HEADER_SIZE,
    Abi,
    Flag,
    Misc,
    ReadFormat,
    Record,
    SampleType,
)
from pyunwind.perfdata.layout import Words, fixed_offsets, locate, read_layout

if TYPE_CHECKING:
    from collections.abc import Iterator

    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.perfdata.event import Event
    from pyunwind.perfdata.records import EventIndex, Records

    Columns = dict[str, Ints]

_PLAIN_COLUMNS = (
    ("id", SampleType.IDENTIFIER, 0, "i8"),
    ("id", SampleType.ID, 0, "i8"),
    ("ip", SampleType.IP, 0, "i8"),
    ("pid", SampleType.TID, 0, "i4"),
    ("tid", SampleType.TID, 4, "i4"),
    ("time", SampleType.TIME, 0, "i8"),
    ("addr", SampleType.ADDR, 0, "i8"),
    ("cpu", SampleType.CPU, 0, "i4"),
    ("period", SampleType.PERIOD, 0, "i8"),
    ("chain_length", SampleType.CALLCHAIN, 0, "i8"),
)
_BODY_COLUMNS = {
    "chain_at": SampleType.CALLCHAIN,
    "registers_at": SampleType.REGS_USER,
    "stack_at": SampleType.STACK_USER,
}
_DEFAULTS = {
    **dict.fromkeys([column[0] for column in _PLAIN_COLUMNS], 0),
    **dict.fromkeys([*_BODY_COLUMNS, "abi", "stack_size", "counters", "counters_at", "whole"], 0),
    **dict.fromkeys(["pid", "tid", "cpu"], -1),
}


def _take(columns: Columns, rows: Ints) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def _decode_event(event: Event, words: Words, at: Ints, end: Ints) -> dict[str, Ints | Flags | int]:
    fields = locate(event, at, words.count)
    found: dict[str, Ints | Flags | int] = {"period": event.field("sample_period")}
    for name, field, offset, kind in _PLAIN_COLUMNS:
        if field in fields:
            found[name] = words(fields[field][0] + offset, kind)
    found |= {name: fields[field][0] + 8 for name, field in _BODY_COLUMNS.items() if field in fields}
    whole = next(reversed(fields.values()), (at, at))[1] <= end
    if SampleType.REGS_USER in fields:
        found["abi"] = abi = words.count(fields[SampleType.REGS_USER][0], "u8") & ~Abi.SIMD
        whole &= abi <= Abi.BITS_64
    if SampleType.STACK_USER in fields:
        start, stop = fields[SampleType.STACK_USER]
        found["stack_size"] = valid = words.count(stop - 8, "u8")  # Without a dump, this is its size: 0.
        whole &= valid <= words.count(start, "u8")
    if SampleType.READ in fields and event.read_format & ReadFormat.ID:
        found["counters_at"] = start = fields[SampleType.READ][0]
        found["counters"] = words.count(start, "u8") if event.read_format & ReadFormat.GROUP else 1
    if SampleType.RAW in fields and event.is_off_cpu:
        waiting, fits = _decode_off_cpu(words, *fields[SampleType.RAW])
        found |= waiting
        whole &= fits
    return found | {"whole": whole}


def _decode_off_cpu(words: Words, raw_at: Ints, raw_end: Ints) -> tuple[Columns, Flags]:
    """Since Linux 6.16 a BPF program writes these samples, and the ordinary fields describe that moment.

    The thread that waited is in the raw field, after its size: pid, tid, period, chain, cgroup
    (perf's util/bpf_skel/off_cpu.bpf.c). Also tell which chains fit in their field.
    """
    at = raw_at + 4
    length, chain_at = words.count(at + 16, "u8"), at + 24
    columns = {"pid": words(at, "i4"), "tid": words(at + 4, "i4"), "period": words(at + 8)}
    # The chain starts with CONTEXT_USER.
    columns |= {"chain_length": length, "chain_at": chain_at, "ip": words(chain_at + 8) * (length > 1)}
    return columns, chain_at + 8 * length <= raw_end


class SampleDecoder:
    """Decodes the batches of one pass over a recording, in order."""

    def __init__(self, index: EventIndex, words: Words) -> None:
        self._index, self._words = index, words
        self.reads_counters = any(event.sample_type & SampleType.READ for event in index.events)
        """If so, a sample's period depends on the samples before it, and no batch may be left out."""
        self.damaged = False
        self._counts: dict[tuple[int, int], int] = {}
        self._deferred: tuple[Records, Ints, Ints] | None = None

    def decode(self, records: Records) -> Columns:
        """Return the columns of the samples that are whole; "row" is their place among the records."""
        self.damaged |= bool(records.unreadable.any())
        rows = np.flatnonzero(records.kind == Record.SAMPLE)
        at, size, writer = records.at[rows], records.size[rows], records.event[rows]
        columns = {name: np.full(len(rows), default, np.int64) for name, default in _DEFAULTS.items()}
        for event, own in by_event(writer):
            decoded = _decode_event(self._index.events[event], self._words, at[own], at[own] + size[own])
            for name, values in decoded.items():
                columns[name][own] = values
        misc = self._words(at + 4, "u2")
        columns |= {"row": rows, "record_at": at, "event": writer, "writer": writer}
        columns |= {"misc": misc, "cpumode": misc & Misc.CPUMODE}
        whole = np.flatnonzero(columns.pop("whole") & (columns["counters"] <= len(self._index.events)))
        if len(whole) < len(rows):
            self.damaged = True
            columns = _take(columns, whole)
        if self.reads_counters:
            columns = self._spread_counters(columns)
        del columns["counters"], columns["counters_at"]
        return columns

    def add_chains(self, columns: Columns, held: Records) -> None:
        """Gather the callchains, putting deferred user frames from `held` in place of their cookies."""
        at, length = columns.pop("chain_at"), columns["chain_length"]
        last = np.maximum(at + 8 * length - 8, 8)
        deferred = np.flatnonzero((length >= 2) & (self._words(last - 8) == CONTEXT_USER_DEFERRED))
        if len(deferred):
            late_at, late_length = np.zeros_like(at), np.zeros_like(at)
            late_at[deferred], late_length[deferred] = self._late_frames(self._words(last[deferred]), held)
            length[deferred] -= 1
            columns["chain_length"] = length + late_length
            at, length = (
                np.column_stack([at, late_at]).ravel(),
                np.column_stack([length, late_length]).ravel(),
            )
        columns["chain"] = chain = self._words(runs(at, length, 8))
        if len(deferred):
            chain[row_bounds(length)[2 * deferred + 1] - 1] = CONTEXT_USER

    def _late_frames(self, cookies: Ints, held: Records) -> tuple[Ints, Ints]:
        """Return the position and number of each cookie's frames: none if their record never came."""
        if not self._deferred or self._deferred[0] is not held:
            late = held.take(held.kind == Record.CALLCHAIN_DEFERRED)
            at = late.at[24 + 8 * self._words.count(late.at + 16, "u8") <= late.size] + RECORD_HEADER_SIZE
            at = at[np.argsort(self._words(at))]
            self._deferred = held, at, self._words(at)
        _, at, known = self._deferred
        if not len(at):
            return np.zeros_like(cookies), np.zeros_like(cookies)
        slots = np.minimum(np.searchsorted(known, cookies), len(at) - 1)
        return at[slots] + 16, self._words(at[slots] + 8) * (known[slots] == cookies)

    def _spread_counters(self, columns: Columns) -> Columns:
        """As in perf, a sample counts once for each counter that it read and that rose, by that much."""
        copies = np.maximum(columns["counters"], 1)
        member = runs(np.zeros_like(copies), copies)
        columns = _take(columns, np.repeat(np.arange(len(copies)), copies))
        rows = np.flatnonzero(columns["counters"])
        layouts = np.array([(*read_layout(event), event.has(Flag.INHERIT)) for event in self._index.events])
        value_at, id_at, stride, per_thread = layouts[columns["writer"][rows]].T
        at = columns["counters_at"][rows] + member[rows] * stride
        columns["id"][rows] = ids = self._words(at + id_at)
        columns["event"][rows] = self._index.owners(ids)
        columns["period"][rows] = self._rises(
            ids, columns["tid"][rows] * per_thread, self._words(at + value_at)
        )
        counted = (columns["counters"] == 0) | ((columns["period"] != 0) & (columns["event"] >= 0))
        return _take(columns, np.flatnonzero(counted))

    def _rises(self, ids: Ints, tids: Ints, values: Ints) -> Ints:
        order = np.lexsort((tids, ids))
        ids, tids, values = ids[order], tids[order], values[order]
        before = np.roll(values, 1)
        starts = np.flatnonzero(np.diff(ids, prepend=ids[:1] - 1) | np.diff(tids, prepend=0)).tolist()
        for start, end in zip(starts, [*starts[1:], len(ids)], strict=False):
            counter = int(ids[start]), int(tids[start])
            before[start], self._counts[counter] = self._counts.get(counter, 0), int(values[end - 1])
        rises = np.empty_like(values)
        rises[order] = values - before
        return rises


def sampled_places(records: Records, events: list[Event], words: Words) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Yield the pid, the ip and the time of each event's samples, which is far quicker than decoding them."""
    samples = records.take(np.flatnonzero(records.kind == Record.SAMPLE))
    for event, own in by_event(samples.event):
        tid_offset, _ = fixed_offsets(events[event], SampleType.TID)
        if tid_offset and events[event].sample_type & SampleType.IP:
            at = samples.at[own] + tid_offset
            yield words(at, "i4"), words(at - 8), samples.time[own]  # The ip is the field before.


def by_event(events: Ints) -> list[tuple[int, Ints | slice]]:
    """Return each known event that occurs, with its rows."""
    if len(events) and events.min() == events.max() >= 0:
        return [(int(events[0]), slice(None))]
    return [(event, rows) for event, rows in groups(events) if event >= 0]
