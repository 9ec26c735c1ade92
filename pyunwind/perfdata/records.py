"""Finding the records in a buffer, and telling each one's type, event and time."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.perfdata.constants import LATEST_TIME, RECORD_HEADER_SIZE, Flag, Record, Sample
from pyunwind.perfdata.layout import Words, fixed_offsets

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer, Flags, Ints
    from pyunwind.perfdata.event import Event

_PAYLOAD_SIZES = {Record.AUXTRACE: 8, Record.TRACING_DATA: 4}
"""These records are followed by bytes that their header's size leaves out. Their first field, of this
width, tells how many."""


class Damage(Exception):
    """Nothing can be read from here on. The message completes "the recording is ..."."""


def hop(data: Buffer, at: int, until: int, end: int, order: str, found: list[int]) -> tuple[int, int]:
    """Add to `found` the whole records that start from `at` and before `until`; the data ends at `end`.

    Return where the next record starts, and its size if that is known and reaches past `end`.
    """
    unpack, add = struct.Struct(order + "I2xH").unpack_from, found.append
    until = min(until, end - RECORD_HEADER_SIZE + 1)
    while at < until:
        kind, size = unpack(data, at)
        if kind > 63 or size < 8:  # Literals: this line runs for every record.
            width = _PAYLOAD_SIZES.get(kind, 0)
            if size < RECORD_HEADER_SIZE + width:
                raise Damage("damaged")
            if width and at + size <= end:
                size += struct.unpack_from(order + ("Q" if width == 8 else "I"), data, at + 8)[0]
        if at + size > end:
            return at, size
        add(at)
        at += size
    return at, 0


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
        field = Sample.IDENTIFIER if first.sample_type & Sample.IDENTIFIER else Sample.ID
        self._id_offsets = fixed_offsets(first, field) if len(events) > 1 else (0, 0)
        self._time_offsets = np.array([fixed_offsets(event, Sample.TIME) for event in events]).T
        self._is_off_cpu = np.array([event.is_off_cpu for event in events])
        self.timed = first.has(Flag.SAMPLE_ID_ALL) and bool(self._time_offsets.any())
        """Whether mappings have a time, as well as samples."""
        self.needs_sorting = self.timed and not in_order
        """If not, the file's order counts."""

    def owners(self, ids: Ints) -> Ints:
        """Return the event of each id, or -1. Records that perf makes up have id 0."""
        slots = np.minimum(np.searchsorted(self._ids, ids), len(self._ids) - 1)
        return np.where(self._ids[slots] == ids, self._owners[slots], -1)

    def describe(self, words: Words, positions: list[int]) -> Records:
        """Read the headers of the records that `hop` found."""
        at = np.array(positions, np.int64)
        kind, size = words(at, "u4"), words(at + 6, "u2")
        is_sample = kind == Record.SAMPLE

        def read(from_start: Ints | int, from_end: Ints | int) -> Ints:
            offset = np.where(is_sample, from_start, size - from_end)
            present = (offset >= RECORD_HEADER_SIZE) & (offset + 8 <= size) & (kind < Record.FIRST_OF_TOOL)
            values: Ints = words(at + offset * present) * present
            return values

        event = self.owners(read(*self._id_offsets)) if self._id_offsets[0] else np.zeros_like(at)
        time = np.zeros_like(at)
        if self.timed:
            time = read(*self._time_offsets[:, np.maximum(event, 0)])
            # The waits that perf sums up at its end are dated from 2**64 - 2**32 on; the rest is damage.
            late = np.flatnonzero(time < 0)
            time[late] = LATEST_TIME * self._is_off_cpu.take(event.take(late))
        for with_payload, width in _PAYLOAD_SIZES.items():
            rows = np.flatnonzero(kind == with_payload)
            size[rows] += words(at[rows] + 8, f"u{width}")
        return Records(at, size, kind, event, time)
