"""Distinct stacks with their weights."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from pyunwind.arrays import row_bounds
from pyunwind.binary.module import Kind
from pyunwind.errors import Error
from pyunwind.outputs.files import Destination, open_output
from pyunwind.outputs.rows import distinct_rows, location_order, ranked_in_use
from pyunwind.outputs.text import printable
from pyunwind.rule import STOPS

if TYPE_CHECKING:
    from pyunwind.arrays import Ints
    from pyunwind.outputs.folded import Weight
    from pyunwind.outputs.report import Order

LOOSE_FRAMES = 8_000_000
"""Merging only strings rows together until they have this many frames, or twice the distinct ones."""


class Location(NamedTuple):
    """A frame of a profile. The fields from `offset` on are set only in a profile made with lines."""

    name: str
    """The function, or outside any symbol the file and offset, as in `libc.so.6+0x2724a`."""
    module: str
    kind: Kind
    inlined: bool = False
    """It was inlined into the next frame towards the root."""
    offset: int = 0
    build_id: str = ""
    file: str | None = None
    line: int | None = None


class Thread(NamedTuple):
    """A thread under one of its names."""

    comm: str
    pid: int
    tid: int


@dataclass(repr=False, eq=False)
class Profile:
    """The stacks of one event, aggregated.

    Row i is the stack `frames[bounds[i] : bounds[i + 1]]`, leaf first, as indices into `locations`.
    A stack may stand in more than one row, and a location more than once in `locations`.
    """

    event: str
    unit: str
    """Of `periods`: "nanoseconds" or "count"."""
    locations: list[Location]
    threads: list[Thread]
    frames: Ints
    bounds: Ints
    thread: Ints
    """Per row, an index into `threads`."""
    stop: Ints
    """Per row, an index into `STOPS`."""
    samples: Ints
    periods: Ints
    _compact_frames: int = field(default=0, init=False)
    """How many frames were left when rows were last unified."""

    @classmethod
    def empty(cls, event: str = "", unit: str = "count") -> Profile:
        """Return a profile with no samples. It adds to any other."""
        none = np.zeros(0, np.int64)
        return cls(event, unit, [], [], none, np.zeros(1, np.int64), none, none, none, none)

    @classmethod
    def merge(cls, profiles: Iterable[Profile]) -> Profile:
        """Add up profiles of one event. They are taken one at a time, so a generator saves memory."""
        parts: list[Profile] = []
        fallback = cls.empty()
        frames = compact_frames = 0
        for profile in profiles:
            if not len(profile.samples):
                fallback = max(fallback, profile, key=lambda empty: (empty.event, empty.unit))
                continue
            if parts and (profile.event, profile.unit) != (parts[0].event, parts[0].unit):
                first, second = (f"{printable(part.event)} ({part.unit})" for part in (parts[0], profile))
                raise Error(f"cannot merge profiles of different events: {first} and {second}")
            parts.append(profile)
            frames += len(profile.frames) + len(profile.samples)
            compact_frames = max(compact_frames, profile._compact_frames)
            if frames > max(LOOSE_FRAMES, 2 * compact_frames):
                parts = [_concatenate(parts).compact()]
                frames = compact_frames = parts[0]._compact_frames
        merged = _concatenate(parts or [fallback])
        merged._compact_frames = compact_frames
        return merged

    def __add__(self, other: Profile) -> Profile:
        return self.merge([self, other]) if isinstance(other, Profile) else NotImplemented

    def __radd__(self, other: Literal[0]) -> Profile:
        """`sum` starts from 0."""
        return self if other == 0 else NotImplemented

    def compact(self) -> Profile:
        """Return the same profile with each location, thread and row once, in sorted order."""
        locations, location_ranks = ranked_in_use(self.locations, self.frames, location_order)
        threads, thread_ranks = ranked_in_use(self.threads, self.thread)
        rows = distinct_rows(self, thread_ranks[self.thread] * len(STOPS) + self.stop, location_ranks)
        # Reading everything backwards turns the stacks leaf first again.
        thread, stop = np.divmod(rows.head[::-1], len(STOPS))
        compacted = Profile(
            self.event,
            self.unit,
            locations,
            threads,
            rows.frames[::-1].copy(),
            rows.bounds[-1] - rows.bounds[::-1],
            thread,
            stop,
            rows.samples[::-1].copy(),
            rows.periods[::-1].copy(),
        )
        compacted._compact_frames = len(rows.frames) + len(rows.samples)
        return compacted

    def folded(self, weight: Weight = "samples") -> dict[str, int]:
        """Return the number of samples, or with "period" their periods' sum, by `comm;root;...;leaf`."""
        from pyunwind.outputs.folded import folded_stacks

        return folded_stacks(self, weight)

    def write_folded(self, file: Destination, weight: Weight = "samples") -> None:
        """Write `folded` as lines for flamegraph.pl or speedscope, to a path or a binary file."""
        from pyunwind.outputs.folded import folded_chunks

        with open_output(file) as stream:
            for chunk in folded_chunks(self, weight):
                stream.write(chunk.encode())

    def write_flamegraph(self, file: Destination, title: str | None = None) -> None:
        """Write an interactive flame graph, as one HTML page that needs no network."""
        from pyunwind.outputs.flamegraph import flamegraph_page

        _write(file, flamegraph_page(self, title).encode())

    def write_report(
        self, file: Destination, limit: int | None = 30, sort: Order = "self", width: int | None = None
    ) -> None:
        """Write the top `limit` functions by "self" or "total" share, in lines of at most `width`."""
        from pyunwind.outputs.report import report_text

        _write(file, report_text(self, limit, sort, width).encode())

    def write_pprof(self, file: Destination) -> None:
        """Write a gzipped pprof profile. It has addresses and source lines if this profile has."""
        from pyunwind.outputs.pprof import pprof_bytes

        _write(file, pprof_bytes(self))

    def _repr_html_(self) -> str:
        from pyunwind.outputs.flamegraph import flamegraph_iframe

        return flamegraph_iframe(self)

    def __repr__(self) -> str:
        return f"<Profile of {self.event!r}: {int(self.samples.sum())} samples>"

    def __getstate__(self) -> dict[str, Any]:
        # pickle calls into Python for each named tuple, but not for plain ones.
        return vars(self) | {
            "locations": list(map(tuple, self.locations)),
            "frames": self.frames.astype(np.min_scalar_type(len(self.locations))),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            state,
            locations=list(map(Location._make, state["locations"])),
            frames=state["frames"].astype(np.int32),
        )


def _write(file: Destination, content: bytes) -> None:
    with open_output(file) as stream:
        stream.write(content)


def _concatenate(parts: list[Profile]) -> Profile:
    """String the rows together, over one list of distinct locations and one of threads."""
    locations: dict[Location, int] = {}
    threads: dict[Thread, int] = {}
    frames, thread = [], []
    for part in parts:
        frames.append(_numbers(locations, part.locations)[part.frames])
        thread.append(_numbers(threads, part.threads)[part.thread])
    return Profile(
        parts[0].event,
        parts[0].unit,
        list(locations),
        list(threads),
        np.concatenate(frames),
        row_bounds(np.concatenate([np.diff(part.bounds) for part in parts])),
        np.concatenate(thread),
        np.concatenate([part.stop for part in parts]),
        np.concatenate([part.samples for part in parts]),
        np.concatenate([part.periods for part in parts]),
    )


def _numbers(known: dict[Any, int], items: list[Any]) -> Ints:
    return np.array([known.setdefault(item, len(known)) for item in items], np.int32)
