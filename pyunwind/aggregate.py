"""Counting equal stacks, batch by batch, into profiles."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import chain, count
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.arrays import row_bounds, runs
from pyunwind.outputs.profile import Location, Profile, Thread
from pyunwind.rule import STOPS
from pyunwind.walk.sites import NOWHERE

if TYPE_CHECKING:
    from pyunwind.arrays import Ints
    from pyunwind.naming import Names
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.walk.stacks import Stacks


class Numbering(defaultdict[Any, int]):
    """Numbers things in the order that they are first seen."""

    def __init__(self) -> None:
        super().__init__(count().__next__)

    def of(self, items: Iterable[Hashable]) -> Ints:
        return np.fromiter(map(self.__getitem__, items), np.int64)


class Aggregator:
    """A stack is counted by the bytes of its frames' labels. Sites that read alike share a label."""

    def __init__(self, names: Names, events: list[Event], *, lines: bool) -> None:
        self._names = names
        self._events = events
        self._lines = lines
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
        locations = Numbering()
        scopes = self._locations()
        label_lengths = np.fromiter(map(len, scopes), np.int64)
        label_starts = row_bounds(label_lengths)
        label_locations = locations.of(chain.from_iterable(scopes)).astype(np.int32)
        profiles = {}
        for index in set(event.tolist()):
            rows = (event == index).nonzero()[0]
            own = [stacks[row] for row in rows.tolist()]
            frames: Ints = np.frombuffer(b"".join(own), np.int32)
            bounds = row_bounds(np.fromiter(map(len, own), np.int64) // frames.itemsize)
            if len(label_locations) > len(scopes):
                lengths = label_lengths.take(frames)
                frames, bounds = runs(label_starts.take(frames), lengths), row_bounds(lengths).take(bounds)
            profiles[index] = Profile(
                self._events[index].name,
                self._events[index].unit,
                list(locations),
                list(map(Thread._make, self._threads)),
                label_locations.take(frames),
                bounds,
                *(column.take(rows) for column in (thread, stop, *self._weights)),
            )
        return profiles

    def _thread_numbers(self, batch: Batch) -> Ints:
        thread = np.unique(batch.pid << 32 | batch.tid & 0xFFFFFFFF, return_inverse=True)[1]
        _, first, inverse = np.unique(thread << 32 | batch.comm, return_index=True, return_inverse=True)
        comms, pids, tids = (column.take(first).tolist() for column in (batch.comm, batch.pid, batch.tid))
        return self._threads.of(zip(map(batch.comms.__getitem__, comms), pids, tids, strict=True)).take(
            inverse
        )

    def _label_new_sites(self) -> None:
        names = self._names
        names.update()
        new = slice(len(self._site_labels), len(names.symbols))
        modules, offsets = names.sites.modules[new], names.sites.offsets[new]
        if self._lines:
            labels = np.arange(new.start, new.stop)
        else:
            functions = [
                s.name if s else offset for s, offset in zip(names.symbols[new], offsets, strict=True)
            ]
            labels = self._labels.of(zip(modules, functions, names.inlined[new], strict=True))
        self._site_labels = np.append(self._site_labels, labels.astype(np.int32))

    def _locations(self) -> list[list[Location]]:
        """Return each label's locations, innermost first."""
        names, sites = self._names, self._names.sites
        nowhere = sites.modules[NOWHERE]

        def spelled(module: Any, function: str | int) -> str:
            if isinstance(function, str):
                return function
            return module.path if module is nowhere else f"{module.path.rpartition('/')[2]}+{function:#x}"

        if not self._lines:
            return [
                [Location(name, module.path, module.kind, True) for name in inlined]
                + [Location(spelled(module, function), module.path, module.kind)]
                for module, function, inlined in self._labels
            ]
        names.load_lines(range(len(self._site_labels)))
        locations = []
        for site in range(len(self._site_labels)):
            module, offset, symbol = sites.modules[site], sites.offsets[site], names.symbols[site]
            inlined = names.inlined[site]
            functions = (*inlined, spelled(module, symbol.name if symbol else offset))
            place = (offset, module.build_id)
            locations.append(
                [
                    Location(
                        name, module.path, module.kind, level < len(inlined), *place, *names.line(site, level)
                    )
                    for level, name in enumerate(functions)
                ]
            )
        return locations
