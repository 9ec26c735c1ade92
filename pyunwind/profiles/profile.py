"""Distinct stacks with their weights."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from pyunwind.columnar.ranking import Coded, in_use
from pyunwind.errors import Error
from pyunwind.outputs.files import Destination, open_output, write_text
from pyunwind.outputs.text import printable
from pyunwind.profiles.locations import Locations
from pyunwind.profiles.rows import Rows
from pyunwind.rule import STOPS

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.outputs.folded import Weight
    from pyunwind.outputs.report import Order

LOOSE_FRAMES = 8_000_000
"""Merging only strings profiles together until they have this size, or twice that of the distinct rows."""


class Thread(NamedTuple):
    """A thread under one of its names."""

    comm: str
    pid: int
    tid: int


class Profile:
    """The stacks of one event, aggregated. `unit` is that of their periods: "nanoseconds" or "count"."""

    def __init__(
        self, event: str, unit: str, locations: Locations, threads: list[Thread], rows: Rows
    ) -> None:
        self.event, self.unit = event, unit
        self.locations, self.threads = locations, threads
        self.rows = rows
        """Frames index `locations`, and a head is `thread * len(STOPS) + stop`.

        Every location is in use. A stack, a location or a thread may be there more than once.
        """
        self._compact_size = 0
        """The size that it had, or its largest part, when it was last compacted."""

    @classmethod
    def empty(cls, event: str = "", unit: str = "count") -> Profile:
        """Return a profile with no samples. It adds to any other."""
        none, unsigned = np.zeros(0, np.int64), np.zeros(0, np.uint64)
        locations = Locations(Coded([], none), unsigned, none, Coded([], none), Coded([], none), none)
        return cls(event, unit, locations, [], Rows(unsigned, none, none, none, none))

    @classmethod
    def merge(cls, profiles: Iterable[Profile]) -> Profile:
        """Add up profiles of one event. They are taken one at a time, so a generator saves memory."""
        parts: list[Profile] = []
        fallback = cls.empty()
        size = compact_size = 0
        for profile in profiles:
            if not profile._size:
                fallback = max(fallback, profile, key=lambda empty: (empty.event, empty.unit))
                continue
            if parts and (profile.event, profile.unit) != (parts[0].event, parts[0].unit):
                first, second = (f"{printable(part.event)} ({part.unit})" for part in (parts[0], profile))
                raise Error(f"cannot merge profiles of different events: {first} and {second}")
            parts.append(profile)
            size += profile._size
            compact_size = max(compact_size, profile._compact_size)
            if size > max(LOOSE_FRAMES, 2 * compact_size):
                parts = [_concatenate(parts).compact()]
                size = compact_size = parts[0]._compact_size
        merged = _concatenate(parts or [fallback])
        merged._compact_size = compact_size
        return merged

    @property
    def _size(self) -> int:
        """Its memory, in frames. A name takes as much as some dozens."""
        return self.rows.size + 24 * len(self.locations.names.values)

    @property
    def row_threads(self) -> Coded[Thread]:
        """Each row's thread."""
        return Coded(self.threads, self.rows.heads // len(STOPS))

    @property
    def row_stops(self) -> Ints:
        """Each row's index into `STOPS`."""
        return self.rows.heads % len(STOPS)

    def by_thread(self) -> tuple[list[Thread], Rows]:
        """Return each thread once, in sorted order, and the rows with heads that refer to those."""
        threads = self.row_threads.ranked()
        return threads.values, self.rows._replace(heads=threads.codes * len(STOPS) + self.row_stops)

    def __add__(self, other: Profile) -> Profile:
        return self.merge([self, other]) if isinstance(other, Profile) else NotImplemented

    def __radd__(self, other: Literal[0]) -> Profile:
        """`sum` starts from 0."""
        return self if other == 0 else NotImplemented

    def compact(self) -> Profile:
        """Return the same profile with each location, thread and row once, in sorted order."""
        if self._size == self._compact_size:
            return self
        labels = np.zeros(len(self.locations.depths), np.int64)
        used = in_use(self.rows.frames, len(labels))
        locations, labels[used] = self.locations.take(used).distinct()
        threads, rows = self.by_thread()
        compacted = Profile(self.event, self.unit, locations, threads, rows.relabelled(labels).distinct())
        compacted._compact_size = compacted._size
        return compacted

    def folded(self, weight: Weight = "samples") -> dict[str, int]:
        """Return the number of samples, or with "period" their periods' sum, by `comm;root;...;leaf`."""
        from pyunwind.outputs.folded import folded_stacks

        return folded_stacks(self, weight)

    def write_folded(self, file: Destination, weight: Weight = "samples") -> None:
        """Write `folded` as lines for flamegraph.pl or speedscope, to a path or an open file."""
        from pyunwind.outputs.folded import folded_chunks

        write_text(file, folded_chunks(self, weight))

    def write_flamegraph(self, file: Destination, title: str | None = None) -> None:
        """Write an interactive flame graph, as one HTML page that needs no network."""
        from pyunwind.outputs.flamegraph import flamegraph_page

        write_text(file, [flamegraph_page(self, title).encode()])

    def write_report(
        self, file: Destination, limit: int | None = 30, sort: Order = "self", width: int | None = None
    ) -> None:
        """Write the top `limit` functions by "self" or "total" share, in lines of at most `width`."""
        from pyunwind.outputs.report import report_text

        write_text(file, [report_text(self, limit, sort, width).encode()])

    def write_pprof(self, file: Destination) -> None:
        """Write a gzipped pprof profile. It has addresses and source lines if this profile has."""
        from pyunwind.outputs.pprof.encoder import pprof_bytes

        with open_output(file) as stream:
            stream.write(pprof_bytes(self))

    def _repr_html_(self) -> str:
        from pyunwind.outputs.flamegraph import flamegraph_iframe

        return flamegraph_iframe(self)

    def __repr__(self) -> str:
        return f"<Profile of {self.event!r}: {int(self.rows.samples.sum())} samples>"


def _concatenate(parts: list[Profile]) -> Profile:
    rows = []
    threads: list[Thread] = []
    first_location = 0
    for part in parts:
        frames = np.add(part.rows.frames, first_location, dtype=np.uint32, casting="unsafe")
        rows.append(part.rows._replace(frames=frames, heads=part.rows.heads + len(threads) * len(STOPS)))
        threads += part.threads
        first_location += len(part.locations.depths)
    locations = Locations.concatenate([part.locations for part in parts])
    return Profile(parts[0].event, parts[0].unit, locations, threads, Rows.concatenate(rows))
