"""Making a profile of samples that a program has chosen."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.columnar.arrays import Numbering, groups, pick, row_bounds, runs, unsigned
from pyunwind.columnar.ranking import Coded, narrowed, rank_paths
from pyunwind.errors import Error
from pyunwind.frames import module_of
from pyunwind.perfdata.event import family_of
from pyunwind.profiles.functions import function_starts
from pyunwind.profiles.labels import module_names, offset_name
from pyunwind.profiles.locations import Locations, ModuleName
from pyunwind.profiles.tallies import Tallies
from pyunwind.profiles.weighted import NamedThread, WeightedStacks
from pyunwind.rule import STOPS, Method

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.frames import Frame, Sample

_TIMED_EVENTS = re.compile(r"(?:cpu-clock|task-clock|offcpu-time)\b")
"""A sample has only the name of its event."""


def stacks_of_samples(samples: Iterable[Sample], *, lines: bool) -> WeightedStacks:
    """Samples share their equal frames, so only the distinct objects are looked at."""
    chosen = list(samples)
    if not chosen:
        return WeightedStacks.empty()
    pids, tids, comms, _, _, events, periods, stacks, stops = zip(*chosen, strict=True)
    event, *others = sorted(set(map(family_of, set(events))))
    if others:
        raise Error(f"a profile is of one event, but these samples are of {event} and {others[0]}")
    unit = "nanoseconds" if _TIMED_EVENTS.match(event) else "count"
    flat = list(chain.from_iterable(stacks))
    identities = np.fromiter(map(id, flat), np.uint64, len(flat))
    _, examples, numbers = np.unique(identities, return_index=True, return_inverse=True)
    frames = pick(flat, examples)

    # A machine frame is a run of inlined frames and their host. A stack that was cut may end without one.
    bounds = row_bounds(np.fromiter(map(len, stacks), np.int64, len(stacks)))
    is_host = np.array([not frame.inlined for frame in frames], np.bool_).take(numbers)
    is_host[bounds[bounds > 0] - 1] = True
    hosts = is_host.nonzero()[0]
    depths = np.diff(hosts, prepend=-1)
    (some, ranks), _ = rank_paths(np.zeros_like(hosts), narrowed(numbers), hosts + 1 - depths, depths)
    scopes = numbers.take(runs((hosts + 1 - depths).take(some), depths.take(some)))
    locations = _locations(pick(frames, scopes), depths.take(some), lines=lines)

    threads = Numbering()
    heads = threads.of(zip(comms, pids, tids, strict=True)) * len(STOPS) + Numbering(*STOPS).of(stops)
    lengths = np.diff(hosts.searchsorted(bounds))
    tallies = Tallies(narrowed(ranks), lengths, heads, np.ones_like(heads), np.array(periods, np.int64))
    return WeightedStacks(event, unit, locations, list(map(NamedThread._make, threads)), tallies).compact()


def _locations(scopes: list[Frame], depths: Ints, *, lines: bool) -> Locations:
    hosts = row_bounds(depths)[1:] - 1
    own_offsets = unsigned([frame.offset for frame in scopes])
    offsets = own_offsets if lines else np.zeros_like(own_offsets)
    # A frame that was pickled has no module behind it, and keeps what it says itself.
    modules, starts = [ModuleName(frame.module, frame.kind, "") for frame in scopes], own_offsets.copy()
    numbering = Numbering()
    for number, own in groups(numbering.of(map(module_of, scopes))):
        if module := numbering.items_seen[number]:
            for index, name in zip(
                own.tolist(), module_names(module, offsets.take(own)).items(), strict=True
            ):
                modules[index] = name
            nameless = own[np.array([frame.name is None for frame in pick(scopes, own)])]
            starts[nameless] = function_starts(module, own_offsets.take(nameless), read_code=True)
    names = [f.name or offset_name(f.module, start) for f, start in zip(scopes, starts.tolist(), strict=True)]
    each = np.arange(len(scopes))
    return Locations(
        Coded(modules, hosts),
        offsets.take(hosts),
        np.array([frame.method is Method.JOINED for frame in pick(scopes, hosts)], np.bool_),
        depths,
        Coded(names, each),
        Coded([(lines and frame.file) or "" for frame in scopes], each),
        np.array([(lines and frame.line) or 0 for frame in scopes], np.int64),
    )
