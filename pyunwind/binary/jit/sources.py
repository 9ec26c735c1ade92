"""Finding and reading the files in which a process's runtime lists its code."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.binary.finding import live
from pyunwind.binary.finding.files import map_file, read_file
from pyunwind.binary.finding.locations import Location, explain
from pyunwind.binary.finding.search import USED
from pyunwind.binary.finding.wanted import DELETED
from pyunwind.binary.jit.following import FollowedDump, FollowedMap
from pyunwind.binary.jit.hotspot_map import HotSpotMap, is_hotspot_map
from pyunwind.binary.jit.perf_map import PerfMap
from pyunwind.binary.module import Attempt
from pyunwind.errors import FormatError, RecordingWarning

if TYPE_CHECKING:
    from pyunwind.binary.finding.search import Search
    from pyunwind.binary.jit.jitdump import JitDump
    from pyunwind.binary.jit.listing import Listing
    from pyunwind.binary.jit.process import JitModule

MAX_MAP_BYTES = 1 << 30
TIMES_HEADER = b"pyunwind-times 1"
"""The first line of perf-PID.times. Each further one has a time, and the map's length at that time."""
CLOCK_SLACK = 2.0
"""In seconds. Some file systems keep times no finer."""


class _Source(NamedTuple):
    location: Location
    is_saved: bool = False
    """Whether it was copied while the process ran, and so is known to be its own."""


class ListingFiles:
    """A jitdump says more than a map, so the map is read only where there is no whole one."""

    def __init__(self, process: JitModule, search: Search) -> None:
        self._pid, self._path, self._started = process.pid, process.path, process.started
        self._jitdump, self._attempts = process.jitdump, process.attempts
        self._candidates, self._evidence = search.candidates, search.evidence
        self._trusts_changed = search.trusts_changed
        self._followed: FollowedMap | FollowedDump | None = None
        self._followed_places: list[_Source] | None = None

    def read(self) -> Listing | None:
        self._attempts.clear()
        listing = None
        if self._jitdump:
            listing = self._first(self._dump_places(), self._read_jitdump)
        # A runtime may be killed with a full buffer, and .NET gives its jitdump up after one failed write.
        if not listing or listing.is_broken_off:
            found = filter(None, (listing, self._first(self._map_places(), self._read_map)))
            listing = max(found, key=lambda one: len(one.ranges), default=None)
        if listing:
            listing.attempts = self._attempts
        return listing

    @cached_property
    def is_being_written(self) -> bool:
        """Whether the process ran when this was first asked, and nothing was saved of it."""
        return self._evidence.is_here() and bool(self._own_root()) and not self._candidates.saved_folders

    def _dump_places(self) -> Iterator[_Source]:
        assert self._jitdump
        path = self._jitdump[0].removesuffix(DELETED)
        return self._places(f"jit-{self._pid}.dump", path, lambda _: path)

    def _map_places(self) -> Iterator[_Source]:
        return self._places(f"perf-{self._pid}.map", self._path, "/tmp/perf-{}.map".format)

    def _places(self, saved_name: str, path: str, inner_path: Callable[[int], str]) -> Iterator[_Source]:
        """`inner_path` gives the path that the process itself used, from the pid that it knows."""
        candidates, evidence = self._candidates, self._evidence
        yield from (_Source(location, is_saved=True) for location in candidates.saved(saved_name))
        yield from map(_Source, candidates.in_symfs(path))
        is_local = evidence.is_here() if candidates.symfs else not evidence.is_elsewhere()
        if is_local and (root := self._own_root()) and (pid := live.inner_pid(self._pid)):
            yield from map(_Source, candidates.in_symfs(inner_path(pid)) if pid != self._pid else ())
            with suppress(OSError):
                if pid != self._pid or not os.path.samefile(f"{root.root}/tmp", "/tmp"):
                    yield _Source(Location(inner_path(pid), root.root))
        if is_local:
            yield _Source(Location(path))
        yield from map(_Source, candidates.trees.by_name(path))

    def _own_root(self) -> Location | None:
        """Return the process's "/" if it still runs, and no other has taken its number."""
        ended, started = self._evidence.ended, live.started(self._pid)
        return live.root_of(self._pid) if started and (ended is None or started <= ended) else None

    def _first(self, sources: Iterator[_Source], read: Callable[[_Source], Listing]) -> Listing | None:
        for source in sources:
            try:
                if not source.is_saved and self._predates_process(source.location):
                    raise FormatError(f"it is older than process {self._pid}, and so another's")
                listing = read(source)
            except (OSError, FormatError) as error:
                self._attempts.append(Attempt(str(source.location), explain(error)))
                if not isinstance(error, FileNotFoundError | NotADirectoryError):
                    message = f"{source.location} is not used: {explain(error)}"
                    warnings.warn(message, RecordingWarning, stacklevel=2)
            else:
                self._attempts.append(Attempt(str(source.location), USED))
                return listing
        return None

    def _predates_process(self, location: Location) -> bool:
        """Nobody removes these files, and pids come round again."""
        written = os.stat(location.resolve()).st_mtime + CLOCK_SLACK
        if self._started:
            return self._evidence.may_precede(written, self._started)
        started = live.started(self._pid) if self._evidence.is_here() and self._own_root() else None
        return started is not None and written < started

    def _read_jitdump(self, source: _Source) -> JitDump:
        from pyunwind.binary.jit.jitdump import JitDump

        assert self._jitdump
        path, mapped_at = self._jitdump
        shares_clock = self._evidence.clock.clockid == getattr(time, "CLOCK_MONOTONIC", None)
        return JitDump(path, map_file(source.location.resolve()), None if shares_clock else mapped_at)

    def _read_map(self, source: _Source) -> Listing:
        path = source.location.resolve()
        text, lengths = read_file(path, MAX_MAP_BYTES), self._lengths() if source.is_saved else None
        if is_hotspot_map(text) and not self._trusts_changed:
            listing: PerfMap = HotSpotMap(self._path, text, self._age_test(path, lengths))
        else:
            listing = PerfMap(self._path)
            listing.add(text, lengths)
        if text.strip() and not len(listing.ranges):
            raise FormatError('it has no line of the form "START SIZE name"')
        return listing

    def _age_test(self, path: str, lengths: list[tuple[int, int]] | None) -> Callable[[int], bool]:
        """Return a test of whether a map had been written at a time. A saved one has lost its own date."""
        if lengths:
            return lambda when: when >= lengths[-1][0]
        return partial(self._evidence.may_precede, os.stat(path).st_mtime + CLOCK_SLACK)

    def _lengths(self) -> list[tuple[int, int]] | None:
        """Return how long the map was when, if it was watched as it grew."""
        for location in self._candidates.saved(f"perf-{self._pid}.times"):
            try:
                lengths = _parse_lengths(read_file(location.resolve(), MAX_MAP_BYTES))
            except FileNotFoundError:
                continue
            except ValueError:
                warnings.warn(f"{location} is not used: unknown format", RecordingWarning, stacklevel=2)
                return None
            self._attempts.append(Attempt(str(location), USED))
            return lengths
        return None

    def follow(self) -> Listing | None:
        """Return the jitdump, or if there is none the map, with all the functions that it has now."""
        if self._followed is None:
            places = self._dump_places() if self._jitdump else self._map_places()
            self._followed_places = self._followed_places or list(places)
            there = (one for one in self._followed_places if os.path.isfile(str(one.location)))
            # A stale map is passed over in silence, until its runtime writes it anew.
            with suppress(OSError):
                if source := next((one for one in there if not self._predates_process(one.location)), None):
                    file, read = source.location.resolve(), partial(self._read_jitdump, source)
                    self._followed = (
                        FollowedDump(file, read)
                        if self._jitdump
                        else FollowedMap(file, self._path, MAX_MAP_BYTES)
                    )
                    self._attempts[:] = [Attempt(str(source.location), USED)]
        if listing := self._followed.catch_up() if self._followed else None:
            listing.attempts = self._attempts
        return listing


def _parse_lengths(text: bytes) -> list[tuple[int, int]]:
    """Raises ValueError. A last line that was cut short is left out."""
    header, *lines, _ = text.split(b"\n")
    if header.strip() != TIMES_HEADER:
        raise ValueError
    pairs = [line.split() for line in lines if line.strip()]
    return sorted((int(seen) % (1 << 63), int(size) % (1 << 63)) for seen, size in pairs)
