"""Telling each record's type, event and time."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.perfdata.constants import LATEST_TIME, RECORD_HEADER_SIZE, Flag, Record, SampleType
from pyunwind.perfdata.hopping import PAYLOAD_SIZES
from pyunwind.perfdata.layout import Words, fixed_offsets

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.perfdata.event import Event


class Records(NamedTuple):
    """Columns with an item per record."""

    at: Ints
    size: Ints
    kind: Ints
    event: Ints
    """-1 if the record's id belongs to no event."""
    time: Ints
    """What to sort by: 0 for a record that has no time."""

    @property
    def unreadable(self) -> Flags:
        """Which have no plausible type, or are compressed although the header says that none is."""
        compressed = (self.kind == Record.COMPRESSED) | (self.kind == Record.COMPRESSED2)
        unreadable: Flags = compressed | (self.kind == 0) | (self.kind > Record.LAST_PLAUSIBLE)
        return unreadable

    def take(self, rows: Ints | Flags | slice) -> Records:
        return Records(*(column[rows] for column in self))

    @staticmethod
    def join(parts: list[Records]) -> Records:
        return Records(*map(np.concatenate, zip(*parts, strict=True)))


class EventIndex:
    """Tells which event wrote a record, and when."""

    def __init__(self, events: list[Event], *, in_order: bool = False) -> None:
        self.events = events
        owners = {0: 0} | {key: index for index, event in enumerate(events) for key in event.ids}
        self._ids, self._owners = np.array(sorted(owners.items()), np.int64).T.copy()
        # perf insists that all events keep their id in the same place.
        first = events[0]
        field = SampleType.IDENTIFIER if first.sample_type & SampleType.IDENTIFIER else SampleType.ID
        self._id_offsets = fixed_offsets(first, field) if len(events) > 1 else (0, 0)
        self._time_offsets = np.array([fixed_offsets(event, SampleType.TIME) for event in events]).T
        self._is_off_cpu = np.array([event.is_off_cpu for event in events])
        self.timed = first.has(Flag.SAMPLE_ID_ALL) and bool(self._time_offsets.any())
        """Whether mappings have a time, as well as samples."""
        self.needs_sorting = self.timed and not in_order
        """If not, the file's order counts."""

    def owners(self, ids: Ints) -> Ints:
        """Return the event of each id, or -1. Records that perf makes up have id 0."""
        slots = np.minimum(np.searchsorted(self._ids, ids), len(self._ids) - 1)
        return np.where(self._ids[slots] == ids, self._owners[slots], -1)

    def describe(self, words: Words, starts: list[int] | Ints, heads: bytes = b"") -> Records:
        """Read the headers of the records that `hop` found. With their `heads`, no sample is touched."""
        at = np.asarray(starts, np.int64)
        own, own_at = words, at
        if heads:
            own, own_at = (
                Words(heads, self.events[0].byte_order),
                np.arange(0, len(heads), len(heads) // len(at)),
            )
        kind, size = own(own_at, "u4"), own(own_at + 6, "u2")
        others = (kind != Record.SAMPLE).nonzero()[0]

        def read(from_start: Ints | int, from_end: Ints | int) -> Ints:
            offset = np.where(kind == Record.SAMPLE, from_start, size - from_end)
            present = (offset >= RECORD_HEADER_SIZE) & (offset + 8 <= size) & (kind < Record.FIRST_OF_TOOL)
            offset *= present
            values = own(own_at + offset)
            values[others] = words(at.take(others) + offset.take(others))
            values *= present
            return values

        event = self.owners(read(*self._id_offsets)) if self._id_offsets[0] else np.zeros_like(at)
        time = np.zeros_like(at)
        if self.timed:
            time = read(*self._time_offsets.take(event if self._id_offsets[0] else 0, axis=1, mode="clip"))
            # The waits that perf sums up at its end are dated from 2**64 - 2**32 on; the rest is damage.
            late = np.flatnonzero(time < 0)
            time[late] = LATEST_TIME * self._is_off_cpu.take(event.take(late))
        for with_payload, width in PAYLOAD_SIZES.items():
            rows = others[kind.take(others) == with_payload]
            size[rows] += words(at[rows] + 8, f"u{width}")
        return Records(at, size, kind, event, time)
