"""Weighing a sample by how long its thread then waited."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from pyunwind.engine.sample_fields import written_by
from pyunwind.errors import Error, RecordingWarning
from pyunwind.profiles.tallies import Tallies
from pyunwind.profiles.waits import EndOfWait, WaitFinder, evidence_for, later_waits
from pyunwind.profiles.weights import Scale
from pyunwind.rule import NOTEWORTHY_SHARE

if TYPE_CHECKING:
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.perfdata.header import Header
    from pyunwind.profiles.aggregate import Aggregator
    from pyunwind.profiles.waits import Edges, Waits
    from pyunwind.profiles.weighted import WeightedStacks

_MOST_UNKNOWN = 0.1
_RECORD_WAITS = "record with `pyunwind record --off-cpu`, or perf's `-e sched:sched_switch --switch-events`"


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


def off_cpu_scale(header: Header, candidates: dict[int, Event]) -> Scale:
    for index, event in candidates.items():
        if event.is_off_cpu:  # Its periods are the waits.
            return Scale(header.events, [index])
        if evidence := evidence_for(event, header):
            return _ByWait(header.events, WaitFinder(header.events, index, evidence))
    raise Error(f"this recording does not tell when threads were off the CPU; {_RECORD_WAITS}")
