"""Counting equal stacks, batch by batch, into profiles."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pyunwind.arrays import Numbering, pick, row_bounds, runs
from pyunwind.outputs.profile import Location, Profile, Thread
from pyunwind.rule import STOPS
from pyunwind.walk.sites import UNKNOWN

if TYPE_CHECKING:
    from pyunwind.arrays import Ints
    from pyunwind.binary.module import Module
    from pyunwind.naming import Names
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.walk.stacks import Stacks


class _Meanings(NamedTuple):
    """Label i stands for the next `lengths[i]` of `numbers`, innermost first, which index `locations`."""

    locations: list[Location]
    numbers: Ints
    lengths: Ints


class Aggregator:
    """A stack is counted by the bytes of its frames' labels. Sites that read alike share a label."""

    def __init__(self, names: Names, events: list[Event], *, lines: bool, threads: bool) -> None:
        self._names = names
        self._events = events
        self._lines = lines
        self._by_thread = threads
        self._site_labels = np.zeros(0, np.int32)
        self._labels, self._threads, self._rows = Numbering(), Numbering(), Numbering()
        self._weights = np.zeros((2, 0), np.int64)

    def add(self, batch: Batch, stacks: Stacks) -> None:
        self._label_new_sites()
        data = self._site_labels.take(stacks.sites).tobytes()
        bounds = (stacks.bounds * self._site_labels.itemsize).tolist()
        heads = (self._thread_numbers(batch) * len(self._events) + batch.event) * len(STOPS) + stacks.stop
        stack_bytes = map(data.__getitem__, map(slice, bounds, bounds[1:]))
        rows = self._rows.of(zip(heads.tolist(), stack_bytes, strict=True))
        if len(self._rows) > self._weights.shape[1]:
            self._weights = np.hstack([self._weights, np.zeros((2, len(self._rows)), np.int64)])
        np.add.at(self._weights[0], rows, 1)
        np.add.at(self._weights[1], rows, batch.period)

    def profiles(self) -> dict[int, Profile]:
        """Return the profile of each event that has samples."""
        heads = np.array([head for head, _ in self._rows], np.int64)
        stacks = [labels for _, labels in self._rows]
        rest, stop = np.divmod(heads, len(STOPS))
        thread, event = np.divmod(rest, len(self._events))
        locations, label_locations, label_lengths = self._source_lines() if self._lines else self._functions()
        label_starts = row_bounds(label_lengths)
        profiles = {}
        for index in set(event.tolist()):
            rows = (event == index).nonzero()[0]
            own = [stacks[row] for row in rows.tolist()]
            frames: Ints = np.frombuffer(b"".join(own), np.int32)
            bounds = row_bounds(np.fromiter(map(len, own), np.int64) // frames.itemsize)
            if len(label_locations) > len(label_lengths):
                lengths = label_lengths.take(frames)
                frames, bounds = runs(label_starts.take(frames), lengths), row_bounds(lengths).take(bounds)
            profiles[index] = Profile(
                self._events[index].family,
                self._events[index].unit,
                locations,
                list(map(Thread._make, self._threads)),
                label_locations.astype(np.int32).take(frames),
                bounds,
                *(column.take(rows) for column in (thread, stop, *self._weights)),
            )
        return profiles

    def _thread_numbers(self, batch: Batch) -> Ints:
        if not self._by_thread:
            return self._threads.of((comm, -1, -1) for comm in batch.comms).take(batch.comm)
        thread = np.unique(batch.pid << 32 | batch.tid & 0xFFFFFFFF, return_inverse=True)[1]
        _, first, inverse = np.unique(thread << 32 | batch.comm, return_index=True, return_inverse=True)
        comms, pids, tids = (column.take(first).tolist() for column in (batch.comm, batch.pid, batch.tid))
        return self._threads.of(zip(map(batch.comms.__getitem__, comms), pids, tids, strict=True)).take(
            inverse
        )

    def _label_new_sites(self) -> None:
        names = self._names
        names.update()
        new = np.arange(len(self._site_labels), len(names.sites))
        modules, offsets = names.sites.listed(new)
        if self._lines:
            labels = new
        else:
            functions = [
                s.name if s else offset
                for s, offset in zip(pick(names.symbols, names.symbol[new]), offsets, strict=True)
            ]
            labels = self._labels.of(
                zip(modules, functions, pick(names.chains, names.chain[new]), strict=True)
            )
        self._site_labels = np.append(self._site_labels, labels.astype(np.int32))

    def _functions(self) -> _Meanings:
        modules, functions, inlined = list(zip(*self._labels, strict=True)) or [(), (), ()]
        counts = np.fromiter(map(len, inlined), np.int64, len(inlined))
        hosts = map(modules.__getitem__, np.repeat(np.arange(len(modules)), counts).tolist())
        inner = Numbering()
        inner_numbers = inner.of(zip(hosts, chain.from_iterable(inlined), strict=True)) + len(modules)
        locations = _locations(modules, functions, *map(repeat, (False, 0, "", None, None)))
        locations += [Location(name, module.path, module.kind, True) for module, name in inner]
        return _Meanings(
            locations, np.insert(inner_numbers, counts.cumsum(), np.arange(len(modules))), counts + 1
        )

    def _source_lines(self) -> _Meanings:
        names = self._names
        counts = np.diff(names.first_scope[: len(self._site_labels) + 1])
        scopes = np.arange(counts.sum())
        (site, inlined, function), (file, line) = names.describe(scopes), names.lines(scopes)
        modules, offsets = names.sites.listed(site)
        functions = [name or at for name, at in zip(pick(names.functions, function), offsets, strict=True)]
        details = (inlined.tolist(), offsets, map(attrgetter("build_id"), modules))
        lines = pick(names.files, file), [number or None for number in line.tolist()]
        return _Meanings(_locations(modules, functions, *details, *lines), scopes, counts)


def _locations(
    modules: Sequence[Module], functions: Iterable[str | int], *rest: Iterable[Any]
) -> list[Location]:
    """Make locations from columns. A function is its name, or outside any symbol its offset."""
    files = {module: module.path.rpartition("/")[2] for module in set(modules)}
    names = [
        function
        if type(function) is str
        else UNKNOWN.path
        if module is UNKNOWN
        else f"{files[module]}+{function:#x}"
        for module, function in zip(modules, functions, strict=True)
    ]
    rows = zip(names, map(attrgetter("path"), modules), map(attrgetter("kind"), modules), *rest, strict=False)
    return list(map(tuple.__new__, repeat(Location), rows))
