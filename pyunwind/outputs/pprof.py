"""Profiles for `pprof` and the services that take its format."""

from __future__ import annotations

import gzip
from collections import defaultdict
from dataclasses import replace
from itertools import count, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.binary.module import Kind
from pyunwind.outputs.pprof_schema import message_classes
from pyunwind.outputs.rows import REASON_FRAMES, Rows, distinct_rows, location_order, ranked_in_use
from pyunwind.outputs.text import printable
from pyunwind.rule import STOPS

if TYPE_CHECKING:
    from pyunwind.arrays import Ints
    from pyunwind.outputs.profile import Location, Profile, Thread

Chain = tuple[int, ...]
"""The frames at one address, which pprof calls a location: a function, then those inlined into it."""

_LAST_ADDRESS = (1 << 64) - 1
_FILE_SPACING = 1 << 40
"""A profile spans many processes, so each file is placed at a made-up multiple of this."""


def pprof_bytes(profile: Profile) -> bytes:
    """Return the gzipped profile, with each stack's number of samples and sum of periods."""
    locations, location_ranks = ranked_in_use(profile.locations, profile.frames, location_order)
    threads, thread_ranks = ranked_in_use(profile.threads, profile.thread)
    chains, frames, bounds = _join_inlined(locations, location_ranks.take(profile.frames), profile.bounds)
    chains, chain_ranks = ranked_in_use(chains, frames)
    rows = distinct_rows(
        replace(profile, frames=frames, bounds=bounds),
        thread_ranks[profile.thread] * len(STOPS) + profile.stop,
        chain_ranks,
    )
    builder = _Builder()
    builder.add_types(profile)
    builder.add_locations(locations, chains)
    builder.add_samples(rows, threads)
    return gzip.compress(builder.finish(), compresslevel=1, mtime=0)


def _join_inlined(locations: list[Location], frames: Ints, bounds: Ints) -> tuple[list[Chain], Ints, Ints]:
    """Return chains, and the stacks as indices into them, with their bounds."""
    chains: list[Chain] = [(index,) for index in range(len(locations))]
    joined = np.array([location.inlined for location in locations], bool).take(frames)
    if not joined.any():
        return chains, frames, bounds
    # A depth limit may cut an inlined frame off from its host.
    joined[bounds[bounds > 0] - 1] = False
    hosts = np.flatnonzero(~joined)
    chain = frames.take(hosts)
    # Position -1 is the end of the last row, which is never joined.
    growing = np.flatnonzero(joined.take(hosts - 1))
    at = hosts.take(growing) - 1
    while len(at):
        chain[growing] = _extend(chains, chain.take(growing).astype(np.intp), frames.take(at))
        more = np.flatnonzero(joined.take(at - 1))
        growing, at = growing.take(more), at.take(more) - 1
    return chains, chain, np.searchsorted(hosts, bounds)


def _extend(chains: list[Chain], outer: Ints, inner: Ints) -> Ints:
    """Append each distinct `outer` chain plus `inner` location to `chains`; return the pairs' indices."""
    # With addresses, a chain nearly always goes on in one way, so only the exceptions need sorting.
    usual = np.full(len(chains), -1, np.int32)
    usual[outer] = inner
    other = np.flatnonzero(usual.take(outer) != inner)
    seen = np.flatnonzero(usual >= 0)
    indices: Ints = (np.cumsum(usual >= 0) + (len(chains) - 1)).take(outer)
    pairs, groups = np.unique(outer[other] << 32 | inner[other], return_inverse=True)
    indices[other] = len(chains) + len(seen) + groups
    for starts, ends in ((seen, usual[seen]), (pairs >> 32, pairs & 0xFFFFFFFF)):
        chains += [(*chains[start], end) for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    return indices


class _Builder:
    """Fills in the message. Ids count from 1, and string 0 is the empty one."""

    def __init__(self) -> None:
        self.classes = message_classes()
        self.message = self.classes["Profile"]()
        self.strings: dict[str, int] = defaultdict(count(1).__next__, {"": 0})
        self.functions: dict[tuple[str, str], int] = defaultdict(count(1).__next__)

    def add_types(self, profile: Profile) -> None:
        message, strings = self.message, self.strings
        period_type = {"type": strings[profile.event or "events"], "unit": strings[profile.unit]}
        message.sample_type.add(type=strings["samples"], unit=strings["count"])
        message.sample_type.add(**period_type)
        message.period_type.MergeFrom(self.classes["ValueType"](**period_type))
        message.period = int(profile.periods.sum()) // max(int(profile.samples.sum()), 1)
        message.default_sample_type = period_type["type"] if profile.periods.any() else strings["samples"]

    def add_locations(self, locations: list[Location], chains: list[Chain]) -> None:
        mappings = self._add_mappings(locations)
        functions = [self.functions[location.name, location.file or ""] for location in locations]
        add = self.message.location.add
        for number, chain in enumerate(chains, 1):
            _, module, kind, _, offset, build_id, _, _ = locations[chain[0]]
            mapping, start = mappings[module, build_id, kind]
            add_line = add(id=number, mapping_id=mapping, address=(start + offset) & _LAST_ADDRESS).line.add
            for index in reversed(chain):
                add_line(function_id=functions[index], line=locations[index].line)

    def _add_mappings(self, locations: list[Location]) -> dict[tuple[str, str, Kind], tuple[int, int]]:
        """Return each module's id, and what to add to its offsets."""
        modules = defaultdict(list)
        for location in locations:
            modules[location.module, location.build_id, location.kind].append(location)

        def rank(module: tuple[str, str, Kind]) -> tuple[Any, ...]:
            # pprof takes the first mapping for the main program.
            path, _, kind = module
            return (kind != Kind.USER, ".so" in path or path.startswith("["), -len(modules[module]), module)

        placed = {}
        for number, module in enumerate(sorted(modules, key=rank), 1):
            path, build_id, kind = module
            offsets = [location.offset & _LAST_ADDRESS for location in modules[module]]
            # The offsets of kernel, JIT and unmapped code are addresses already.
            shift = number * _FILE_SPACING if kind == Kind.USER and max(offsets) < _FILE_SPACING else 0
            has_lines = any(location.line for location in modules[module])
            self.message.mapping.add(
                id=number,
                memory_start=shift or min(offsets),
                memory_limit=min(shift + max(offsets) + 1, _LAST_ADDRESS),
                filename=self.strings[path],
                build_id=self.strings[build_id],
                has_functions=True,
                has_filenames=has_lines,
                has_line_numbers=has_lines,
                has_inline_frames=has_lines,
            )
            placed[module] = number, shift
        return placed

    def add_samples(self, rows: Rows, threads: list[Thread]) -> None:
        labels = [self._labels(thread) for thread in threads]
        thread, stop = np.divmod(rows.head, len(STOPS))
        reasons = np.zeros(len(STOPS), np.int32)
        for index in np.flatnonzero(np.bincount(stop)).tolist():
            if reason := REASON_FRAMES[index]:
                reasons[index] = number = len(self.message.location) + 1
                self.message.location.add(id=number).line.add(function_id=self.functions[reason, ""])
        unfinished = np.flatnonzero(reasons[stop])
        leaf_first = np.insert(rows.frames + 1, rows.bounds[unfinished], reasons[stop[unfinished]])[::-1]
        cuts = len(leaf_first) - rows.bounds - np.searchsorted(unfinished, np.arange(len(rows.bounds)))
        ids = leaf_first.copy().data
        values = zip(rows.samples.tolist(), rows.periods.tolist(), strict=True)
        add = self.message.sample.add
        for (end, start), value, index in zip(pairwise(cuts.tolist()), values, thread.tolist(), strict=True):
            add(location_id=ids[start:end].tolist(), value=value, label=labels[index])

    def _labels(self, thread: Thread) -> list[bytes]:
        label, strings = self.classes["Label"], self.strings
        texts = {"comm": thread.comm, "pid": str(thread.pid), "tid": str(thread.tid)}
        return [label(key=strings[key], str=strings[text]).SerializeToString() for key, text in texts.items()]

    def finish(self) -> bytes:
        for (name, file), number in self.functions.items():
            self.message.function.add(id=number, name=self.strings[name], filename=self.strings[file])
        self.message.string_table.extend(map(printable, self.strings))
        return bytes(self.message.SerializeToString())
