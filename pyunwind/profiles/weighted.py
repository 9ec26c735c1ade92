"""Distinct stacks with their weights: a profile, short of the ways to write it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import pairwise
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

import numpy as np

from pyunwind.columnar.arrays import pick, row_bounds
from pyunwind.columnar.ranking import Coded, in_use
from pyunwind.errors import Error
from pyunwind.profiles.entries import ProfileEntry, profile_frames
from pyunwind.profiles.filters import StackFilter
from pyunwind.profiles.locations import Locations
from pyunwind.profiles.tallies import Tallies
from pyunwind.rule import STOPS

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.profiles.filters import Pattern

Self = TypeVar("Self", bound="WeightedStacks")

LOOSE_FRAMES = 8_000_000
"""Merging only strings profiles together until they have this size, or twice that of the distinct rows."""
RECORDINGS_NAMED = 3
"""A profile of thousands of recordings keeps the names and the accounts of so many."""


class NamedThread(NamedTuple):
    """A thread under one of its names."""

    comm: str
    pid: int
    tid: int


class Provenance(NamedTuple):
    """Where a profile's samples came from."""

    recordings: int = 0
    names: tuple[str, ...] = ()
    """Of the first recordings, in sorted order."""
    accounts: tuple[tuple[int, str], ...] = ()
    """For the recordings with the most unfinished stacks: how many, and what `doctor` says."""
    left_out: int = 0
    """The weight of the stacks that filters have dropped."""

    def merged(self, other: Provenance) -> Provenance:
        return Provenance(
            self.recordings + other.recordings,
            tuple(sorted(self.names + other.names)[:RECORDINGS_NAMED]),
            tuple(sorted(self.accounts + other.accounts, reverse=True)[:RECORDINGS_NAMED]),
            self.left_out + other.left_out,
        )

    @property
    def listed(self) -> str:
        others = self.recordings - len(self.names)
        return ", ".join(self.names) + f" and {others:,} more" * bool(others)


class WeightedStacks:
    """The stacks of one event, aggregated. `unit` is that of their periods: "nanoseconds" or "count"."""

    def __init__(
        self, event: str, unit: str, locations: Locations, threads: list[NamedThread], tallies: Tallies
    ) -> None:
        self.event, self.unit = event, unit
        self.weight: str | None = None
        """What was asked to take the place of the periods, such as "off-cpu"."""
        self.provenance = Provenance()
        self.locations, self.threads = locations, threads
        self.tallies = tallies
        """Frames index `locations`, and a head is `thread * len(STOPS) + stop`.

        Every location is in use. A stack, a location or a thread may be there more than once.
        """
        self._compact_size = 0
        """The size that it had, or its largest part, when it was last compacted."""

    @classmethod
    def empty(cls: type[Self], event: str = "", unit: str = "count") -> Self:
        """Return a profile with no samples. It adds to any other."""
        none, unsigned = np.zeros(0, np.int64), np.zeros(0, np.uint64)
        texts = Coded[str]([], none)
        locations = Locations(Coded([], none), unsigned, np.zeros(0, np.bool_), none, texts, texts, none)
        return cls(event, unit, locations, [], Tallies(unsigned, none, none, none, none))

    @classmethod
    def of(cls: type[Self], stacks: WeightedStacks) -> Self:
        """Return the same profile as an instance of this class."""
        made = cls.__new__(cls)
        vars(made).update(vars(stacks))
        return made

    @classmethod
    def merge(cls: type[Self], profiles: Iterable[WeightedStacks]) -> Self:
        """Add up profiles of one event. They are taken one at a time, so a generator saves memory."""
        parts: list[WeightedStacks] = []
        fallback = WeightedStacks.empty()
        provenance = Provenance()
        size = compact_size = 0
        for profile in profiles:
            provenance = provenance.merged(profile.provenance)
            if not profile._size:
                fallback = max(fallback, profile, key=lambda empty: (empty.event, empty.unit))
                continue
            if parts:
                parts[0].check_alike(profile, "merge")
            parts.append(profile)
            size += profile._size
            compact_size = max(compact_size, profile._compact_size)
            if size > max(LOOSE_FRAMES, 2 * compact_size):
                parts = [cls.concatenate(parts).compact()]
                size = compact_size = parts[0]._compact_size
        merged = cls.concatenate(parts or [fallback])
        merged.provenance, merged._compact_size = provenance, compact_size
        return merged

    @classmethod
    def concatenate(cls: type[Self], parts: list[WeightedStacks]) -> Self:
        """Return the rows of all the parts, in their order."""
        tallies = []
        threads: list[NamedThread] = []
        first_location = 0
        for part in parts:
            frames = np.add(part.tallies.frames, first_location, dtype=np.uint32, casting="unsafe")
            heads = part.tallies.heads + len(threads) * len(STOPS)
            tallies.append(part.tallies._replace(frames=frames, heads=heads))
            threads += part.threads
            first_location += len(part.locations.depths)
        locations = Locations.concatenate([part.locations for part in parts])
        whole = cls(parts[0].event, parts[0].unit, locations, threads, Tallies.concatenate(tallies))
        whole.weight = parts[0].weight
        return whole

    def check_alike(self, other: WeightedStacks, verb: str) -> None:
        """Refuse a profile whose weights mean something else."""
        first, second = (
            f"{_without_precision(each.event)} ({each.unit})"
            + f" by {each.weight}" * (each.weight not in (None, "period"))
            for each in (self, other)
        )
        if first != second and self._size and other._size:
            raise Error(f"cannot {verb} profiles of different events: {first} and {second}")

    @property
    def _size(self) -> int:
        """Its memory, in frames. A name takes as much as some dozens."""
        return self.tallies.size + 24 * len(self.locations.names.values)

    @property
    def measure(self) -> str | None:
        """What the periods are of, if not the event: "off-cpu" or a field."""
        return None if self.weight in ("samples", "period") else self.weight

    @property
    def row_threads(self) -> Coded[NamedThread]:
        """Each row's thread."""
        return Coded(self.threads, self.tallies.heads // len(STOPS))

    @property
    def row_stops(self) -> Ints:
        """Each row's index into `STOPS`."""
        return self.tallies.heads % len(STOPS)

    def by_thread(self) -> tuple[list[NamedThread], Tallies]:
        """Return each thread once, in sorted order, and the rows with heads that refer to those."""
        threads = self.row_threads.ranked()
        return threads.values, self.tallies._replace(heads=threads.codes * len(STOPS) + self.row_stops)

    def __add__(self: Self, other: WeightedStacks) -> Self:
        return self.merge([self, other]) if isinstance(other, WeightedStacks) else NotImplemented

    def __radd__(self: Self, other: Literal[0]) -> Self:
        """`sum` starts from 0."""
        return self if other == 0 else NotImplemented

    def remade(self: Self, locations: Locations, threads: list[NamedThread], tallies: Tallies) -> Self:
        """Return a profile like this one with other rows, and with those of `locations` that they use."""
        labels = np.zeros(len(locations.depths), np.int64)
        used = in_use(tallies.frames, len(labels))
        made = copy(self)
        made.locations, labels[used] = locations.take(used).distinct()
        made.threads, made.tallies, made._compact_size = threads, tallies.relabelled(labels), 0
        return made

    def compact(self: Self) -> Self:
        """Return the same profile with each location, thread and row once, in sorted order."""
        if self._size == self._compact_size:
            return self
        compacted = self.remade(self.locations, *self.by_thread())
        compacted.tallies = compacted.tallies.distinct()
        compacted._compact_size = compacted._size
        return compacted

    def filter(
        self: Self,
        *,
        focus: Pattern | None = None,
        ignore: Pattern | None = None,
        only: Pattern | None = None,
    ) -> Self:
        """Keep the stacks in which a name matches `focus` and none `ignore`; of their frames, `only` some."""
        if not (stack_filter := StackFilter(focus, ignore, only)):
            return self
        locations, tallies = self.locations, self.tallies
        scopes = tallies.relabelled(np.arange(len(locations.lines)), locations.bounds)
        marks = stack_filter.marks(locations.names.values).take(locations.names.codes)
        kept = stack_filter.keeps_stacks(marks.take(scopes.frames), row_bounds(scopes.lengths))
        left_out = self.provenance.left_out + int(tallies.weights[~kept].sum())
        locations, tallies = (
            locations.keeping(stack_filter.keeps_frames(marks)),
            tallies.take(kept.nonzero()[0]),
        )
        made = self.remade(
            locations, self.threads, tallies.keeping(locations.depths.take(tallies.frames) > 0)
        )
        made.provenance = self.provenance._replace(left_out=left_out)
        return made

    def __iter__(self) -> Iterator[ProfileEntry]:
        """Yield each distinct stack of each thread."""
        whole = self.compact()
        frames = profile_frames(whole.locations)
        tallies = whole.tallies.relabelled(np.arange(len(frames)), whole.locations.bounds)
        for thread, (start, end), stop, samples, period in zip(
            whole.row_threads.items(),
            pairwise(row_bounds(tallies.lengths).tolist()),
            pick(STOPS, whole.row_stops),
            tallies.samples.tolist(),
            tallies.periods.tolist(),
            strict=True,
        ):
            yield ProfileEntry(*thread, tuple(frames.take(tallies.frames[start:end])), stop, samples, period)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.event!r}: {int(self.tallies.samples.sum())} samples>"


def _without_precision(event: str) -> str:
    """`cycles:P` and `cycles:ppp` count what `cycles` does. The other modifiers are in perf-list(1)."""
    return re.sub(r":([ukhIGHpPSDWebR]+)$", lambda found: re.sub("[pP]", "", found[0]).rstrip(":"), event)
