"""Choosing samples by event, process, thread, name, CPU and time."""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.errors import Error
from pyunwind.perfdata.batch import Batch
from pyunwind.perfdata.constants import LATEST_TIME, SampleType

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags
    from pyunwind.perfdata.header import Header

_SECONDS = r"(?:(\d+)(?:\.(\d{0,9}))?)?"
_PERCENT = r"(\d+(?:\.\d+)?)%"


class Selection(NamedTuple):
    """None lets everything through."""

    events: Collection[int] | None = None
    pids: Collection[int] | None = None
    tids: Collection[int] | None = None
    comms: Collection[str] | None = None
    cpus: Collection[int] | None = None
    spans: Collection[tuple[int, int]] | None = None
    """First and last nanosecond."""

    def check(self, header: Header) -> None:
        """Refuse to select by what was not recorded, which would silently leave nothing."""
        bounds = (bound for span in self.spans or () for bound in span)
        numbers = chain(self.pids or (), self.tids or (), self.cpus or (), bounds)
        if wrong := [number for number in numbers if not isinstance(number, int | np.integer)]:
            raise Error(f"{wrong[0]!r} is not an integer, as ids, CPUs and times in nanoseconds are")
        needs = (
            (self.cpus, SampleType.CPU, "CPU", "--sample-cpu"),
            (self.spans, SampleType.TIME, "time", "--timestamp"),
        )
        for wanted, bit, what, flag in needs:
            if wanted is not None and not any(event.sample_type & bit for event in header.events):
                raise Error(f"the samples have no {what} to select by; record with {flag}")

    def apply(self, batch: Batch) -> Batch:
        comms = (
            None if self.comms is None else [i for i, comm in enumerate(batch.comms) if comm in self.comms]
        )
        pairs = (
            (batch.event, self.events),
            (batch.pid, self.pids),
            (batch.tid, self.tids),
            (batch.comm, comms),
            (batch.cpu, self.cpus),
        )
        tests = [np.isin(column, list(wanted)) for column, wanted in pairs if wanted is not None]
        if self.spans is not None:
            inside = [(first <= batch.time) & (batch.time <= last) for first, last in self.spans]
            tests.append(np.logical_or.reduce(inside))
        return subset(batch, np.logical_and.reduce(tests)) if tests else batch


def subset(batch: Batch, kept: Flags) -> Batch:
    masks = {name: kept for name, value in vars(batch).items() if isinstance(value, np.ndarray)}
    masks["chain"] = np.repeat(kept, batch.chain_length)
    return Batch(**vars(batch) | {name: getattr(batch, name)[mask] for name, mask in masks.items()})


def events_named(header: Header, name: str) -> list[int]:
    """Find events by their full name, or else by the name without modifiers, terms or the kind of core."""
    names = [event.name for event in header.events]
    found = [index for index, full in enumerate(names) if full == name]
    found = found or [
        index
        for index, event in enumerate(header.events)
        if f"{event.family}:".startswith((f"{name}:", f"{name}/"))
    ]
    if not found:
        raise Error(f"no event {name!r} was recorded; there is {', '.join(dict.fromkeys(names))}")
    return found


def time_spans(header: Header, time: str | tuple[int | None, int | None]) -> list[tuple[int, int]]:
    """Take (first, last) in nanoseconds, or read perf's --time: `1.5,2.5 7,`, `10%/2` or `0%-10%`."""
    if not isinstance(time, str):
        spans = [(time[0] or 0, LATEST_TIME if time[1] is None else time[1])]
    elif "%" in time:
        spans = [_percent_span(header, part.strip()) for part in time.split(",")]
    else:
        spans = [_absolute_span(part) for part in time.split() or [""]]
    if any(first > last for first, last in spans):
        raise Error(f"the time span {time!r} ends before it starts")
    return [(min(first, LATEST_TIME), min(last, LATEST_TIME)) for first, last in spans]


def _absolute_span(text: str) -> tuple[int, int]:
    match = re.fullmatch(f"{_SECONDS}(?:,{_SECONDS})?", text)
    if match is None:
        raise Error(f"cannot read the time span {text!r}; give seconds, as in 12.5,13.25")
    first, last = (
        int(whole + (fraction or "").ljust(9, "0")) if whole else 0
        for whole, fraction in (match.group(1, 2), match.group(3, 4))
    )
    return first, last or LATEST_TIME


def _percent_span(header: Header, text: str) -> tuple[int, int]:
    if match := re.fullmatch(rf"{_PERCENT}(?:/(\d+))?", text):
        width, nth = float(match[1]), int(match[2] or 1)
        low, high = width * (nth - 1), width * nth
    elif match := re.fullmatch(f"{_PERCENT}-{_PERCENT}", text):
        low, high = float(match[1]), float(match[2])
    if match is None or low < 0 or high > 100:
        raise Error(
            f"cannot read the time span {text!r}; give shares of the recording, as in 10%/2 or 0%-10%"
        )
    first, last = header.sample_times
    if not last:
        raise Error("the recording does not say how long it is, so give the time span in seconds")
    # A slice's end is the next one's start, and belongs to that.
    return first + round((last - first) * low / 100), first + round((last - first) * high / 100) - (
        high < 100
    )
