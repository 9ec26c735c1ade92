"""What a sample weighs: its period, one, a field of its tracepoint, or how long its thread then waited."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.engine.sample_fields import field_numbers, is_number, own_fields, written_by
from pyunwind.errors import Error, RecordingWarning
from pyunwind.profiles.tallies import Tallies

if TYPE_CHECKING:
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.perfdata.header import Header
    from pyunwind.profiles.aggregate import Aggregator
    from pyunwind.profiles.weighted import WeightedStacks

OFF_CPU = "off-cpu"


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


def scale_for(weight: str | None, header: Header, chosen: Collection[int] | None) -> Scale:
    """Return the scale that weighs so, for those of the `chosen` events that can be."""
    events = header.events
    candidates = {index: event for index, event in enumerate(events) if chosen is None or index in chosen}
    if weight in (None, "period", "samples"):
        return (_Counting if weight == "samples" else Scale)(events, range(len(events)))
    if weight == OFF_CPU:
        from pyunwind.profiles.off_cpu import off_cpu_scale

        return off_cpu_scale(header, candidates)
    numbers = {
        index: [name for name, field in own_fields(event).items() if is_number(field)]
        for index, event in candidates.items()
    }
    if weight is not None and (having := [index for index, names in numbers.items() if weight in names]):
        return _ByField(events, having, weight)
    choices = dict.fromkeys(["samples", "period", OFF_CPU, *(n for names in numbers.values() for n in names)])
    raise Error(f"cannot weigh by {weight!r}; there is {', '.join(choices)}")
