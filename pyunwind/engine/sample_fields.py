"""The data address of samples, and the fields of their tracepoints."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.columnar.arrays import ADDRESS_MASK, WordArray
from pyunwind.perfdata.constants import SampleType
from pyunwind.perfdata.event import SOFTWARE
from pyunwind.perfdata.layout import Words, locate

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from pyunwind.columnar.arrays import Buffer, Ints
    from pyunwind.frames import Sample
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.perfdata.tracepoints import TraceField

_RAW_SIZE_BYTES = 4
"""PERF_SAMPLE_RAW is `u32 size; char data[size]`."""
_PAGE_FAULTS = (2, 5, 6)
"""PERF_COUNT_SW_PAGE_FAULTS, and its _MIN and _MAJ."""


def has_fault_address(event: Event) -> bool:
    """Only of these events does perf look the data address up."""
    return (
        event.type == SOFTWARE and event.config in _PAGE_FAULTS and bool(event.sample_type & SampleType.ADDR)
    )


def own_fields(event: Event) -> dict[str, TraceField]:
    """Return the fields that the event's samples hold, short of those that every tracepoint has."""
    fields = event.tracepoint.fields if event.tracepoint and event.sample_type & SampleType.RAW else ()
    return {field.name: field for field in fields if not field.name.startswith("common_")}


def is_number(field: TraceField) -> bool:
    return field.size in (1, 2, 4, 8) and "[" not in field.declaration and "_loc " not in field.declaration


def _raw_spans(event: Event, data: Buffer, record_at: Ints) -> tuple[Ints, Ints]:
    start, end = locate(event, record_at, Words(data, event.byte_order).count)[SampleType.RAW]
    return start + _RAW_SIZE_BYTES, end


def field_numbers(event: Event, field: TraceField, data: Buffer, record_at: Ints) -> Ints:
    """Read a number from each of the event's sample records. An unsigned one of 64 bits may wrap."""
    start, end = _raw_spans(event, data, record_at)
    words = WordArray(data, f"{'i' if field.signed else 'u'}{field.size}", event.byte_order)
    numbers: Ints = words[start + field.offset] * (start + field.offset + field.size <= end)
    return numbers


def _raw_fields(event: Event, data: Buffer, record_at: Ints) -> Iterator[bytes]:
    """Yield the bytes that the tracepoint wrote into each of the event's sample records."""
    starts, ends = _raw_spans(event, data, record_at)
    return (bytes(data[start:end]) for start, end in zip(starts.tolist(), ends.tolist(), strict=True))


def written_by(batch: Batch, event: int) -> Ints:
    """Return the event's samples. Those of a counter in its group lie in its record, but lack its fields."""
    return np.flatnonzero((batch.event == event) & (batch.writer == event))


def with_fields(samples: Iterator[Sample], batch: Batch, events: list[Event]) -> Iterator[Sample]:
    """Give a batch's samples their `data_address` and `fields`, where those were recorded."""
    # `--call-graph dwarf` records an address for every event. The kernel writes 0 where there is none.
    has_address = (batch.addr != 0) | np.array(list(map(has_fault_address, events))).take(batch.event)
    if not (has_address.any() or any(map(own_fields, events))):
        return samples
    made = list(samples)
    for row in np.flatnonzero(has_address & (batch.event == batch.writer)).tolist():
        made[row].data_address = batch.addr.item(row) & ADDRESS_MASK
    for index, event in enumerate(events):
        own = written_by(batch, index)
        if fields := own_fields(event):
            raws = _raw_fields(event, batch.data, batch.record_at.take(own))
            for row, raw in zip(own.tolist(), raws, strict=True):
                made[row].fields = {name: each.value(raw, event.byte_order) for name, each in fields.items()}
    return iter(made)


class FieldColumns:
    """Gathers the same as columns. A sample whose event lacks a field has 0 or "" there."""

    def __init__(self, events: list[Event]) -> None:
        self._events = events
        self._has_addresses = any(event.sample_type & SampleType.ADDR for event in events)
        self._addresses = [np.zeros(0, np.int64)]
        self._holders: dict[str, dict[int, TraceField]] = {}
        for index, event in enumerate(events):
            for name, field in own_fields(event).items():
                self._holders.setdefault(name, {})[index] = field
        self._parts = {name: [self._blank(name, 0)] for name in self._holders}

    def _blank(self, name: str, size: int) -> NDArray[Any]:
        fields = self._holders[name].values()
        if not all(map(is_number, fields)):
            return np.full(size, "", object)
        return np.zeros(size, np.uint64 if all(f.size == 8 and not f.signed for f in fields) else np.int64)

    def add(self, batch: Batch) -> None:
        if self._has_addresses:
            self._addresses.append(batch.addr)
        for name, holders in self._holders.items():
            self._parts[name].append(column := self._blank(name, len(batch)))
            for index, field in holders.items():
                event, own = self._events[index], written_by(batch, index)
                if column.dtype == object:
                    raws = _raw_fields(event, batch.data, batch.record_at.take(own))
                    column[own] = np.fromiter((field.value(raw, event.byte_order) for raw in raws), object)
                else:
                    column[own] = field_numbers(event, field, batch.data, batch.record_at.take(own))

    def joined(self) -> dict[str, NDArray[Any]]:
        addresses = (
            {"data_address": np.concatenate(self._addresses).view(np.uint64)} if self._has_addresses else {}
        )
        return addresses | {f"fields.{name}": np.concatenate(parts) for name, parts in self._parts.items()}
