"""How long threads were off the CPU: from the sample that saw one leave, to the record of its return.

A wait may end in a batch that another worker reads. So each batch settles the waits that lie inside it, and
leaves its `Edges`, from which the others are settled at the end.
"""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import differs_from_previous
from pyunwind.columnar.ranking import rank_columns
from pyunwind.engine.sample_fields import field_numbers, own_fields
from pyunwind.perfdata.constants import RECORD_HEADER_SIZE, Flag, Misc, Record, SampleType
from pyunwind.perfdata.layout import Words, fixed_offsets

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.perfdata.header import Header

_SWITCH_EVENTS = re.compile(r"(?:sched:sched_switch|context-switches|cs)(?:[:/]|$)")
_MISC_AT = 4
"""offsetof(struct perf_event_header, misc)."""
_TID_AT = 4
"""PERF_SAMPLE_TID is `u32 pid, tid`."""
_TASK_TID_AT = RECORD_HEADER_SIZE + 8
"""PERF_RECORD_FORK and PERF_RECORD_EXIT begin with `u32 pid, ppid, tid`."""


class Switches(NamedTuple):
    """Moments at which a thread left the CPU, or came back to it."""

    thread: Ints
    time: Ints
    returns: Flags

    def take(self, chosen: Ints) -> Switches:
        return Switches(self.thread.take(chosen), self.time.take(chosen), self.returns.take(chosen))


class Waits(NamedTuple):
    """An item per sample."""

    time: Ints
    """Up to the thread's next switch."""
    is_known: Flags
    """Whether that is a return. If not, the return was not recorded, and `time` is only an upper bound."""


class Edges(NamedTuple):
    """What a batch cannot settle by itself."""

    end: int
    """The time of its last record."""
    firsts: Switches
    """Each thread's first."""
    unended: Switches
    """Those of its samples that were the last switch of their thread."""
    tids: Ints
    """Of those samples."""
    exited: Ints


class EndOfWait(Enum):
    """What tells that a thread runs again."""

    SWITCH_RECORDS = auto()
    NEXT_PID = auto()
    """A `sched_switch` of the thread that gives up the CPU. Only with `-a` are all of those recorded."""
    NEXT_SAMPLE = auto()
    """The thread's own, of any event. That is all that an old `simpleperf --trace-offcpu` has."""


def evidence_for(event: Event, header: Header) -> EndOfWait | None:
    """Return None unless the event is of threads that leave the CPU, and their return can be told."""
    is_switch = _SWITCH_EVENTS.match(event.name) or (
        event.tracepoint and event.tracepoint.name == "sched_switch"
    )
    if not (is_switch and event.sample_type & SampleType.TID and event.sample_type & SampleType.TIME):
        return None
    if any(each.has(Flag.CONTEXT_SWITCH) for each in header.events):
        return EndOfWait.SWITCH_RECORDS
    if header.meta_info.get("trace_offcpu") == "true":
        return EndOfWait.NEXT_SAMPLE
    return EndOfWait.NEXT_PID if {"prev_pid", "next_pid"} <= own_fields(event).keys() else None


class WaitFinder:
    """Finds the waits that the samples of one event begin."""

    def __init__(self, events: list[Event], event: int, evidence: EndOfWait) -> None:
        self.event, self.evidence = event, evidence
        self._events = events
        self._tid_offsets = np.array([fixed_offsets(each, SampleType.TID) for each in events]).T

    def waits(self, batch: Batch, samples: Ints) -> tuple[Waits, Flags, Edges]:
        """Return the waits of some of its samples, and which of those last beyond the batch."""
        records, words = batch.records, Words(batch.data, self._events[0].byte_order)
        leaving = np.flatnonzero((records.kind == Record.SAMPLE) & (records.event == self.event))
        leavers, returning, returners = self._threads_switched(batch, words, leaving)
        # A fork ends the wait of an earlier thread with that number, lest the new one's first run does.
        forks, exits = (np.flatnonzero(records.kind == kind) for kind in (Record.FORK, Record.EXIT))
        born, exited = (words(records.at.take(rows) + _TASK_TID_AT, "i4") for rows in (forks, exits))
        rows, threads = (
            np.concatenate([returning, forks, leaving]),
            np.concatenate([returners, born, leavers]),
        )
        order = np.lexsort((rows, threads))
        switches = Switches(threads, records.time.take(rows), np.arange(len(rows)) < len(returning)).take(
            order
        )

        leaving_at, places = records.at.take(leaving), order.argsort()[len(rows) - len(leaving) :]
        by_position = leaving_at.argsort()
        own = places.take(by_position).take(
            leaving_at.take(by_position).searchsorted(batch.record_at.take(samples))
        )
        is_first = differs_from_previous(switches.thread)
        is_unended = np.append(is_first[1:], True).take(own)
        following = switches.take(np.minimum(own + 1, len(order) - 1))
        firsts, unended = switches.take(np.flatnonzero(is_first)), switches.take(own[is_unended])
        edges = Edges(
            int(records.time.max(initial=0)), firsts, unended, batch.tid.take(samples[is_unended]), exited
        )
        return Waits((following.time - switches.time.take(own)).clip(0), following.returns), is_unended, edges

    def _threads_switched(self, batch: Batch, words: Words, leaving: Ints) -> tuple[Ints, Ints, Ints]:
        """Return the thread of each record in `leaving`; the records that tell of a return, and theirs."""
        records = batch.records
        if self.evidence is EndOfWait.NEXT_PID:
            # These numbers are from outside any pid namespace, so they are not mixed with a sample's own.
            event, at = self._events[self.event], records.at.take(leaving)
            fields = own_fields(event)
            before, after = (
                field_numbers(event, fields[name], batch.data, at) for name in ("prev_pid", "next_pid")
            )
            return before, leaving, after
        is_sample = records.kind == Record.SAMPLE
        from_start, from_end = self._tid_offsets[:, records.event]
        tids = words(records.at + np.where(is_sample, from_start, records.size - from_end) + _TID_AT, "i4")
        if self.evidence is EndOfWait.NEXT_SAMPLE:
            returning = np.flatnonzero(is_sample)
        else:
            is_switch = np.isin(records.kind, (Record.SWITCH, Record.SWITCH_CPU_WIDE))
            returning = np.flatnonzero(
                is_switch & ((words(records.at + _MISC_AT, "u2") & Misc.SWITCH_OUT) == 0)
            )
        return tids.take(leaving), returning, tids.take(returning)


def later_waits(edges: list[Edges]) -> tuple[Waits, Flags]:
    """Settle the unended waits of all batches, in the order given. Also tell which outlast the recording.

    Those count up to its end, unless their thread has exited.
    """
    parts = [*(each.firsts for each in edges), *(each.unended for each in edges)]
    switches = Switches(*map(np.concatenate, zip(*parts, strict=True)))
    ends = np.repeat([each.end for each in edges] * 2, [len(part.time) for part in parts])
    first_count = sum(len(each.firsts.time) for each in edges)
    # What follows a batch's last switch of a thread is that thread's first in a later batch.
    places = rank_columns(switches.thread, ends).ranks
    order = places[:first_count].argsort(kind="stable")
    slots = places[:first_count].searchsorted(places[first_count:], "right", sorter=order)
    unended, following = (
        switches.take(np.arange(first_count, len(ends))),
        switches.take(order.take(slots, mode="clip")),
    )
    outlasts = (slots == first_count) | (following.thread != unended.thread)
    tids, exited = (
        np.concatenate(column) for column in zip(*((e.tids, e.exited) for e in edges), strict=True)
    )
    until = np.where(outlasts, max(each.end for each in edges), following.time)
    time = np.where(outlasts & np.isin(tids, exited), 0, (until - unended.time).clip(0))
    return Waits(time, outlasts | following.returns), outlasts
