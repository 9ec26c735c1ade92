"""Profiles made by hand."""

import io
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from pyunwind.binary.module import Kind
from pyunwind.columnar.ranking import Coded
from pyunwind.outputs.profile import Profile
from pyunwind.profiles.locations import Locations, ModuleName
from pyunwind.profiles.tallies import Tallies
from pyunwind.profiles.weighted import NamedThread
from pyunwind.rule import STOPS, Stop


class Location(NamedTuple):
    name: str
    module: str
    kind: Kind
    inlined: bool = False
    """Into the next frame towards the root, whose module and offset it takes. The root never is."""
    offset: int = 0
    build_id: str = ""
    file: str | None = None
    line: int | None = None
    joined: bool = False


class Row(NamedTuple):
    locations: list
    thread: NamedThread
    stop: Stop
    samples: int
    period: int


def location(name, *, module="/bin/app", kind=Kind.USER, **fields):
    return Location(name, module, kind, **fields)


def row(*frames, comm="app", pid=1, tid=1, stop=Stop.COMPLETE, samples=1, period=None):
    """`frames` are names or locations, root first."""
    locations = [location(frame) if isinstance(frame, str) else frame for frame in frames]
    return Row(
        locations, NamedThread(comm, pid, tid), stop, samples, 1000 * samples if period is None else period
    )


def profile(*rows, event="cycles", unit="count"):
    """Nothing is shared: each frame has its own location and each row its own thread."""
    scopes = [each for row in rows for each in reversed(row.locations)]
    is_host = [[not (depth and each.inlined) for depth, each in enumerate(row.locations)] for row in rows]
    places = np.flatnonzero([flag for flags in is_host for flag in reversed(flags)])
    hosts = [scopes[place] for place in places]
    locations = Locations(
        _coded([ModuleName(each.module, each.kind, each.build_id) for each in hosts]),
        np.array([each.offset % 2**64 for each in hosts], np.uint64),
        np.array([each.joined for each in hosts], bool),
        np.diff(places, prepend=-1),
        _coded([each.name for each in scopes]),
        _coded([each.file or "" for each in scopes]),
        np.array([each.line or 0 for each in scopes], int),
    )
    columns = Tallies(
        frames=np.arange(len(hosts), dtype=np.uint32),
        lengths=np.array(list(map(sum, is_host)), int),
        heads=np.array([index * len(STOPS) + STOPS.index(row.stop) for index, row in enumerate(rows)], int),
        samples=np.array([row.samples for row in rows], int),
        periods=np.array([row.period for row in rows], int),
    )
    return Profile(event, unit, locations, [row.thread for row in rows], columns)


def _coded(items):
    return Coded(items, np.arange(len(items)))


def written(write, **options):
    file = io.BytesIO()
    write(file, **options)
    return file.getvalue()


any_location = st.builds(
    location,
    st.sampled_from(["a", "b", "c"]),
    module=st.sampled_from(["/bin/app", "/lib/libc.so.6"]),
    inlined=st.booleans(),
    offset=st.sampled_from([16, 32]),
    file=st.sampled_from([None, "a.c", "b.c"]),
    line=st.sampled_from([None, 7]),
)
any_rows = st.lists(any_location, min_size=1, max_size=6).flatmap(
    lambda pool: st.lists(
        st.builds(
            lambda frames, **fields: row(*frames, **fields),
            st.lists(st.sampled_from(pool), max_size=6),
            comm=st.sampled_from(["app", "worker"]),
            tid=st.integers(1, 2),
            stop=st.sampled_from([Stop.COMPLETE, Stop.RECORDED, Stop.DUMP_EXHAUSTED]),
            samples=st.integers(1, 300),
            period=st.integers(1, 1 << 40),
        ),
        max_size=12,
    )
)
