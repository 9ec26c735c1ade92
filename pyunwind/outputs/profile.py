"""Distinct stacks with their weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.binary.module import Kind

if TYPE_CHECKING:
    from pyunwind.arrays import Ints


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
