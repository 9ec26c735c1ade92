"""Collecting stacks, batch by batch, into profiles."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.columnar.arrays import Numbering, groups, pick
from pyunwind.columnar.ranking import Coded, in_use, rank_columns
from pyunwind.profiles.locations import Locations, ModuleName
from pyunwind.profiles.profile import Profile, Thread
from pyunwind.profiles.rows import Rows
from pyunwind.rule import STOPS
from pyunwind.walk.sites import UNKNOWN

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.engine.naming import Names
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.walk.stacks import Stacks

PILED_FRAMES = 2_500_000
"""Equal stacks are added up once this many frames have come in, or as many as were left the last time."""


class Aggregator:
    """Keeps stacks of sites. They are named and added up at the end, or when they have piled up."""

    def __init__(self, names: Names, events: list[Event], *, lines: bool, threads: bool) -> None:
        self._names = names
        self._events = events
        self._lines = lines
        self._by_thread = threads
        self._threads = Numbering()
        self._parts: list[Rows] = []
        """A head is a profile's head times the number of events, plus the event."""
        self._room = PILED_FRAMES

    def add(self, batch: Batch, stacks: Stacks) -> None:
        heads = (self._thread_numbers(batch) * len(STOPS) + stacks.stop) * len(self._events) + batch.event
        rows = Rows(stacks.sites.astype(np.uint32), stacks.lengths, heads, np.ones_like(heads), batch.period)
        self._parts.append(rows)
        self._room -= rows.size
        if self._room < 0:
            self._add_up()

    def profiles(self) -> dict[int, Profile]:
        """Return the profile of each event that has samples."""
        if not self._parts:
            return {}
        rows = Rows.concatenate(self._parts)
        heads, event = np.divmod(rows.heads, len(self._events))
        rows = rows._replace(heads=heads)
        locations, threads = self._locations(), list(map(Thread._make, self._threads))
        profiles = {}
        for index in (present := in_use(event, len(self._events)).tolist()):
            own = rows.take((event == index).nonzero()[0]) if len(present) > 1 else rows
            family, unit = self._events[index].family, self._events[index].unit
            profiles[index] = Profile(family, unit, locations, threads, own).compact()
        return profiles

    def _add_up(self) -> None:
        rows = Rows.concatenate(self._parts)
        self._parts.clear()
        if not self._lines:
            # One site stands for all that read alike.
            _, ranks = self._locations().distinct()
            examples = np.empty_like(ranks)
            examples[ranks] = np.arange(len(ranks))
            rows = rows.relabelled(examples.take(ranks))
        self._parts.append(rows := rows.distinct())
        self._room = max(PILED_FRAMES, rows.size)

    def _thread_numbers(self, batch: Batch) -> Ints:
        if not self._by_thread:
            return self._threads.of((comm, -1, -1) for comm in batch.comms).take(batch.comm)
        examples, ranks = rank_columns(batch.pid & 0xFFFFFFFF, batch.tid & 0xFFFFFFFF, batch.comm)
        pids, tids = (column.take(examples).tolist() for column in (batch.pid, batch.tid))
        comms = pick(batch.comms, batch.comm.take(examples))
        return self._threads.of(zip(comms, pids, tids, strict=True)).take(ranks)

    def _locations(self) -> Locations:
        """Return a location for each site."""
        names, sites = self._names, self._names.sites
        names.update()
        scopes = np.arange(names.first_scope[-1])
        file, line = names.lines(scopes) if self._lines else np.zeros((2, len(scopes)), np.int64)
        modules = [
            ModuleName(each.path, each.kind, each.build_id if self._lines else "") for each in sites.modules
        ]
        return Locations(
            Coded(modules, sites.module),
            sites.offset if self._lines else np.zeros_like(sites.offset),
            np.diff(names.first_scope),
            self._functions(scopes),
            Coded([path or "" for path in names.files], file),
            line,
        )

    def _functions(self, scopes: Ints) -> Coded[str]:
        """Name each scope; one outside any symbol by its file and offset."""
        sites = self._names.sites
        site, _, function = self._names.describe(scopes)
        texts: list[Any] = [UNKNOWN.path, *self._names.functions[1:]]
        module = sites.module.take(site)
        nameless = ((function == 0) & (module != sites.modules.index(UNKNOWN))).nonzero()[0]
        for number, own in groups(module.take(nameless)):
            offsets, places = np.unique(sites.offset.take(site[nameless[own]]), return_inverse=True)
            function[nameless[own]] = len(texts) + places
            file = sites.modules[number].path.rpartition("/")[2] + "+"
            texts += [file + offset for offset in map(hex, offsets.tolist())]
        return Coded(texts, function)
