"""What a sample weighs: its period, one, a field of its tracepoint, or how long its thread then waited."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.engine.sample_fields import field_numbers, is_number, own_fields, written_by
from pyunwind.errors import Error, RecordingWarning
from pyunwind.profiles.tallies import Tallies
from pyunwind.profiles.waits import EndOfWait, WaitFinder, evidence_for, later_waits
from pyunwind.rule import NOTEWORTHY_SHARE

if TYPE_CHECKING:
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.perfdata.header import Header
    from pyunwind.profiles.aggregate import Aggregator
    from pyunwind.profiles.waits import Edges, Waits
    from pyunwind.profiles.weighted import WeightedStacks

OFF_CPU = "off-cpu"
_MOST_UNKNOWN = 0.1
_RECORD_WAITS = "record with `pyunwind record --off-cpu`, or perf's `-e sched:sched_switch --switch-events`"


class Scale:
    """Weighs the samples of some events by their periods. Each worker has its own copy."""

    unit: str | None = None
    """Of the weights, if it is not the event's."""

    def __init__(self, events: list[Event], weighed: Collection[int]) -> None:
        self.events, self.weighed = events, weighed

    def weigh(self, batch: Batch, rows: Tallies) -> Tallies:
        """Take a row per sample, and return those whose weight is known, with that as their period."""
        if len(self.weighed) == len(self.events):
            return rows
        return rows.take(np.isin(batch.event, list(self.weighed)).nonzero()[0])

    def finish(self, aggregator: Aggregator) -> None:
        """Called in the worker, after its last batch."""

    def settle(self, scales: list[Scale], *, lost: int) -> list[tuple[int, WeightedStacks]]:
        """Given all workers' scales, say what is amiss. Return the stacks that they held back, by event."""
        return []


class _Counting(Scale):
    def weigh(self, batch: Batch, rows: Tallies) -> Tallies:
        return rows._replace(periods=np.zeros_like(rows.periods))


class _ByField(Scale):
    unit = "count"

    def __init__(self, events: list[Event], weighed: Collection[int], name: str) -> None:
        super().__init__(events, weighed)
        self._name = name
        self._negative, self._sum = 0, 0.0

    def weigh(self, batch: Batch, rows: Tallies) -> Tallies:
        parts = []
        for index in self.weighed:
            event, own = self.events[index], written_by(batch, index)
            values = field_numbers(
                event, own_fields(event)[self._name], batch.data, batch.record_at.take(own)
            )
            self._negative += int((values < 0).sum())
            self._sum += float(values.clip(0).sum(dtype=np.float64))
            parts.append(rows.take(own)._replace(periods=values.clip(0)))
        return Tallies.concatenate(parts)

    def settle(self, scales: list[Scale], *, lost: int) -> list[tuple[int, WeightedStacks]]:
        own = [scale for scale in scales if isinstance(scale, _ByField)]
        if sum(scale._sum for scale in own) >= 2**63:
            raise Error(f"the values of {self._name} are too large to add up")
        if negative := sum(scale._negative for scale in own):
            text = f"{self._name} is negative in {negative} samples, which weigh nothing"
            warnings.warn(text, RecordingWarning, stacklevel=2)
        return []


class _ByWait(Scale):
    unit = "nanoseconds"

    def __init__(self, events: list[Event], finder: WaitFinder) -> None:
        super().__init__(events, [finder.event])
        self._finder = finder
        self._edges: list[Edges] = []
        self._held_rows: list[Tallies] = []
        self._held: list[WeightedStacks] = []
        """A row for each unended wait of the edges, in their order."""
        self._known_time = self._unknown_time = self._unknown_count = 0

    def weigh(self, batch: Batch, rows: Tallies) -> Tallies:
        own = written_by(batch, self._finder.event)
        own = own[batch.tid.take(own) > 0]  # An idle CPU waits for nothing, nor does a thread that has gone.
        waits, is_unended, edges = self._finder.waits(batch, own)
        self._edges.append(edges)
        self._held_rows.append(rows.take(own[is_unended]))
        ended = waits._replace(time=waits.time[~is_unended], is_known=waits.is_known[~is_unended])
        return self._timed(rows.take(own[~is_unended]), ended)

    def _timed(self, rows: Tallies, waits: Waits) -> Tallies:
        """If only one switch in so many was sampled, its wait stands for as many."""
        self._known_time += int(waits.time[waits.is_known].sum())
        self._unknown_time += int(waits.time[~waits.is_known].sum())
        self._unknown_count += int((~waits.is_known).sum())
        return rows._replace(periods=waits.time * waits.is_known * rows.periods.clip(1))

    def finish(self, aggregator: Aggregator) -> None:
        if self._held_rows:
            self._held = list(aggregator.named(Tallies.concatenate(self._held_rows)).values())
            self._held_rows.clear()

    def settle(self, scales: list[Scale], *, lost: int) -> list[tuple[int, WeightedStacks]]:
        own = [scale for scale in scales if isinstance(scale, _ByWait)]
        settled, open_time = [], 0
        if held := [part for scale in own for part in scale._held]:
            waits, outlasts = later_waits([edges for scale in own for edges in scale._edges])
            rest = held[0].concatenate(held)
            rest.tallies, open_time = self._timed(rest.tallies, waits), int(waits.time[outlasts].sum())
            settled.append((self._finder.event, rest.compact()))
        known = sum(scale._known_time for scale in own) - open_time
        unknown = sum(scale._unknown_time for scale in own)
        # Without `-a`, a few waits have ends by chance, and would pass for the whole answer.
        lacks_ends = (settled and not known) or (unknown > known * _MOST_UNKNOWN and not lost)
        if lacks_ends and self._finder.evidence is EndOfWait.NEXT_PID:
            raise Error(f"this recording does not tell when its threads ran again; {_RECORD_WAITS}")
        if unknown > known * NOTEWORTHY_SHARE:
            count = sum(scale._unknown_count for scale in own)
            text = f"{count} waits of up to {unknown / 1e9:.3f} s in all weigh nothing: no end was recorded"
            warnings.warn(text, RecordingWarning, stacklevel=2)
        return settled


def scale_for(weight: str | None, header: Header, chosen: Collection[int] | None) -> Scale:
    """Return the scale that weighs so, for those of the `chosen` events that can be."""
    events = header.events
    candidates = {index: event for index, event in enumerate(events) if chosen is None or index in chosen}
    if weight in (None, "period", "samples"):
        return (_Counting if weight == "samples" else Scale)(events, range(len(events)))
    if weight == OFF_CPU:
        return _off_cpu_scale(header, candidates)
    numbers = {
        index: [name for name, field in own_fields(event).items() if is_number(field)]
        for index, event in candidates.items()
    }
    if weight is not None and (having := [index for index, names in numbers.items() if weight in names]):
        return _ByField(events, having, weight)
    choices = dict.fromkeys(["samples", "period", OFF_CPU, *(n for names in numbers.values() for n in names)])
    raise Error(f"cannot weigh by {weight!r}; there is {', '.join(choices)}")


def _off_cpu_scale(header: Header, candidates: dict[int, Event]) -> Scale:
    for index, event in candidates.items():
        if event.is_off_cpu:  # Its periods are the waits.
            return Scale(header.events, [index])
        if evidence := evidence_for(event, header):
            return _ByWait(header.events, WaitFinder(header.events, index, evidence))
    raise Error(f"this recording does not tell when threads were off the CPU; {_RECORD_WAITS}")
