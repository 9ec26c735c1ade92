"""Collecting stacks, batch by batch, into profiles."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import Numbering, groups, pick
from pyunwind.columnar.ranking import Coded, in_use, rank_columns
from pyunwind.profiles.labels import module_names, scope_names
from pyunwind.profiles.locations import Locations, ModuleName
from pyunwind.profiles.tallies import Tallies
from pyunwind.profiles.weighted import NamedThread, WeightedStacks
from pyunwind.rule import STOPS, Method, Stop
from pyunwind.walk.node import HOWS

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints, Unsigned
    from pyunwind.engine.naming import Names
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.walk.stacks import Stacks

PILED_FRAMES = 2_500_000
"""Equal stacks are added up once this many frames have come in, or as many as were left the last time."""


class Detail(NamedTuple):
    """What a profile tells apart; see `Recording.profile`."""

    lines: bool
    threads: bool
    read_code: bool


class Aggregator:
    """Keeps stacks of sites. They are named and added up at the end, or when they have piled up.

    In its rows, a frame is twice its site, plus one if it was joined. A head is a profile's head times
    the number of events, plus the event.
    """

    def __init__(self, names: Names, events: list[Event], detail: Detail) -> None:
        self._names = names
        self._events = events
        self._lines, self._by_thread, self._read_code = detail
        self._threads = Numbering()
        self._parts: list[Tallies] = []
        self._room = PILED_FRAMES

    def rows_of(self, batch: Batch, stacks: Stacks) -> Tallies:
        """Return a row for each sample."""
        heads = (self._thread_numbers(batch) * len(STOPS) + stacks.stop) * len(self._events) + batch.event
        frames = stacks.sites.astype(np.uint32)
        frames *= 2
        if (stacks.stop == STOPS.index(Stop.JOINED)).any():
            frames += np.array([method is Method.JOINED for method, _ in HOWS]).take(stacks.hows)
        return Tallies(frames, stacks.lengths, heads, np.ones_like(heads), batch.period)

    def add(self, rows: Tallies) -> None:
        self._parts.append(rows)
        self._room -= rows.size
        if self._room < 0:
            self._add_up()

    def profiles(self) -> dict[int, WeightedStacks]:
        """Return the profile of each event that has samples."""
        profiles = self.named(Tallies.concatenate(self._parts)) if self._parts else {}
        if len(profiles) > 1:
            return {event: own.compact() for event, own in profiles.items()}
        for own in profiles.values():  # It uses all the locations, which is half the work of `compact`.
            own.tallies = own.tallies.distinct()
        return profiles

    def named(self, rows: Tallies) -> dict[int, WeightedStacks]:
        """Return each event's rows, in their order. Its profile may have locations that it does not use."""
        heads, event = np.divmod(rows.heads, len(self._events))
        locations, labels = self._locations(rows, read_code=self._read_code)
        rows, threads = (
            rows._replace(heads=heads).relabelled(labels.clip(0)),
            list(map(NamedThread._make, self._threads)),
        )
        profiles = {}
        for index in (present := in_use(event, len(self._events)).tolist()):
            own = rows.take((event == index).nonzero()[0]) if len(present) > 1 else rows
            family, unit = self._events[index].family, self._events[index].unit
            profiles[index] = WeightedStacks(family, unit, locations, threads, own)
        return profiles

    def _add_up(self) -> None:
        rows = Tallies.concatenate(self._parts)
        self._parts.clear()
        if not self._lines:
            # One frame stands for all that read alike.
            locations, labels = self._locations(rows, read_code=False)
            used, examples = (labels >= 0).nonzero()[0], np.empty(len(locations.depths), np.int64)
            examples[labels.take(used)] = used
            labels[used] = examples.take(labels.take(used))
            rows = rows.relabelled(labels.clip(0))
        self._parts.append(rows := rows.distinct())
        self._room = max(PILED_FRAMES, rows.size)

    def _thread_numbers(self, batch: Batch) -> Ints:
        if not self._by_thread:
            return self._threads.of((comm, -1, -1) for comm in batch.comms).take(batch.comm)
        examples, ranks = rank_columns(batch.pid, batch.tid, batch.comm)
        pids, tids = (column.take(examples).tolist() for column in (batch.pid, batch.tid))
        comms = pick(batch.comms, batch.comm.take(examples))
        return self._threads.of(zip(comms, pids, tids, strict=True)).take(ranks)

    def _locations(self, rows: Tallies, *, read_code: bool) -> tuple[Locations, Ints]:
        """Return the distinct locations of the rows' frames, and by frame its index there or -1."""
        names = self._names
        labels = np.full(2 * len(names.sites), -1)
        used = in_use(rows.frames, len(labels))
        sites, joined = np.divmod(used, 2)
        scopes, bounds, _ = names.scopes_of(sites)
        file, line = names.lines(scopes) if self._lines else np.zeros((2, len(scopes)), np.int64)
        offsets = names.sites.offset.take(sites) if self._lines else np.zeros(len(sites), np.uint64)
        locations, labels[used] = Locations(
            self._modules(sites, offsets),
            offsets,
            joined > 0,
            np.diff(bounds),
            scope_names(names, scopes, read_code=read_code),
            Coded([path or "" for path in names.files], file),
            line,
        ).distinct()
        return locations, labels

    def _modules(self, sites: Ints, offsets: Unsigned) -> Coded[ModuleName]:
        modules = Coded[ModuleName]([], np.empty_like(sites))
        for number, own in groups(self._names.sites.module.take(sites)):
            named = module_names(self._names.sites.modules[number], offsets.take(own))
            modules.codes[own] = len(modules.values) + named.codes
            modules.values += named.values
        return modules
