"""How long threads were off the CPU: from the sample that saw one leave, to the record of its return.

A wait may end in a batch that another worker reads. So each batch settles the waits that lie inside it, and
leaves its `Edges`, from which the others are settled at the end.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import differs_from_previous
from pyunwind.columnar.ranking import rank_columns
from pyunwind.engine.sample_fields import field_numbers, own_fields
from pyunwind.perfdata.constants import RECORD_HEADER_SIZE, Flag, Misc, Record, Sample
from pyunwind.perfdata.layout import Words, fixed_offsets

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event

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


def has_switch_records(events: list[Event]) -> bool:
    return any(event.has(Flag.CONTEXT_SWITCH) for event in events)


def batch_waits(batch: Batch, samples: Ints, event: int, events: list[Event]) -> tuple[Waits, Flags, Edges]:
    """Return the waits that some samples of an event begin, and which of them last beyond the batch."""
    records, words = batch.records, Words(batch.data, events[event].byte_order)
    leaving = ((records.kind == Record.SAMPLE) & (records.event == event)).nonzero()[0]
    leavers, returning, returners = _threads_switched(batch, leaving, events[event], events)
    # A new thread's first run ends no wait of an earlier one that had its number.
    forks, exits = ((records.kind == kind).nonzero()[0] for kind in (Record.FORK, Record.EXIT))
    rows = np.concatenate([leaving, forks, returning])
    threads = np.concatenate([leavers, words(records.at.take(forks) + _TASK_TID_AT, "i4"), returners])
    order = np.lexsort((rows, threads))
    switches = Switches(
        threads.take(order), records.time.take(rows.take(order)), order >= len(leaving) + len(forks)
    )

    by_position = records.at.take(leaving).argsort()
    among_leaving = by_position.take(
        records.at.take(leaving).searchsorted(batch.record_at.take(samples), sorter=by_position)
    )
    own = order.argsort().take(among_leaving)
    is_first = differs_from_previous(switches.thread)
    is_unended = np.append(is_first[1:], True).take(own)
    following = switches.take(np.minimum(own + 1, len(order) - 1))
    edges = Edges(
        int(records.time[records.kind != Record.FINISHED_ROUND].max(initial=0)),
        switches.take(is_first.nonzero()[0]),
        switches.take(own[is_unended]),
        batch.tid.take(samples[is_unended]),
        words(records.at.take(exits) + _TASK_TID_AT, "i4"),
    )
    return Waits((following.time - switches.time.take(own)).clip(0), following.returns), is_unended, edges


def _threads_switched(
    batch: Batch, leaving: Ints, event: Event, events: list[Event]
) -> tuple[Ints, Ints, Ints]:
    """Return the thread of each record in `leaving`, the records that tell of a return, and their threads."""
    records, words = batch.records, Words(batch.data, event.byte_order)
    at = records.at.take(leaving)
    if not has_switch_records(events):
        # The tracepoint's numbers are those outside any pid namespace, so they are not mixed with a sample's.
        fields = own_fields(event)
        before, after = (
            field_numbers(event, fields[name], batch.data, at) for name in ("prev_pid", "next_pid")
        )
        return before, leaving, after
    rows = np.isin(records.kind, (Record.SWITCH, Record.SWITCH_CPU_WIDE)).nonzero()[0]
    rows = rows[(words(records.at.take(rows) + _MISC_AT, "u2") & Misc.SWITCH_OUT) == 0]
    from_end = np.array([fixed_offsets(each, Sample.TID)[1] for each in events]).take(
        records.event.take(rows)
    )
    returners = words((records.at + records.size).take(rows) - from_end + _TID_AT, "i4")
    return words(at + fixed_offsets(event, Sample.TID)[0] + _TID_AT, "i4"), rows, returners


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
