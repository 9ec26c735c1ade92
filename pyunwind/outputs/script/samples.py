"""The text of `perf script`, as perf 7 prints it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.columnar.arrays import pick, row_bounds, runs
from pyunwind.columnar.digits import digits, texts
from pyunwind.engine.naming import FrameMemo, Names, distinct_rows
from pyunwind.errors import Error
from pyunwind.outputs.script.frames import FrameFormat, encoded
from pyunwind.outputs.text import printable
from pyunwind.perfdata.constants import Sample
from pyunwind.perfdata.event import TRACEPOINT
from pyunwind.perfdata.samples import by_event
from pyunwind.rule import STOPS

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.perfdata.header import Header
    from pyunwind.perfdata.tracepoints import Tracepoint
    from pyunwind.walk.stacks import Stacks

DEFAULT_FIELDS = frozenset({"comm", "tid", "cpu", "time", "period", "event", "ip", "sym", "symoff", "dso"})
FIELDS = DEFAULT_FIELDS | {"pid", "addr", "dsoff", "srcline", "trace", "stop", "method"}
_SAMPLED = {"pid": Sample.TID, "tid": Sample.TID, "time": Sample.TIME, "cpu": Sample.CPU}
_EVENT_TYPES = {"hw": (0, 3), "sw": (1,), "trace": (TRACEPOINT,), "raw": (4,), "break": (5,)}
_PIECES_PER_CHUNK = 2048
"""A chunk this size stays in the CPU's cache while it is joined and written."""


def choose_fields(event: Event, requests: list[str]) -> frozenset[str]:
    """Apply perf's -F arguments: `a,b` replaces the fields, `+a,-b` changes them, `sw:a` is for one type."""
    fields = DEFAULT_FIELDS if event.type != TRACEPOINT else DEFAULT_FIELDS - {"period"} | {"trace"}
    if event.type == TRACEPOINT and not event.has_stacks:
        fields -= {"ip", "sym", "symoff", "dso"}
    for request in requests:
        kind, _, names = request.rpartition(":")
        words = [word.strip() for word in names.split(",") if word.strip()]
        if kind and kind not in _EVENT_TYPES:
            raise Error(f"unknown event type {kind!r} in -F; choose from {', '.join(_EVENT_TYPES)}")
        if unknown := [word for word in words if word.lstrip("+-") not in FIELDS]:
            raise Error(f"cannot print the field {unknown[0]!r}; choose from {', '.join(sorted(FIELDS))}")
        changes = [word for word in words if word[0] in "+-"]
        if changes and len(changes) < len(words):
            raise Error("-F takes either a list of fields, or changes with + and -, not both")
        if kind and event.type not in _EVENT_TYPES[kind]:
            continue
        if changes:
            fields |= {word[1:] for word in words if word[0] == "+"}
            fields -= {word[1:] for word in words if word[0] == "-"}
        else:
            fields = frozenset(words)
    return frozenset(field for field in fields if event.sample_type & _SAMPLED.get(field, -1))


class ScriptText:
    """Formats each sample's first line, and each distinct frame once."""

    def __init__(
        self,
        header: Header,
        names: Names,
        *,
        fields: list[str],
        nanoseconds: bool,
        call_graph: bool,
        full_paths: bool,
    ) -> None:
        self._header = header
        self._nanoseconds = nanoseconds
        self._event_width = max(len(printable(event.name)) for event in header.events)
        self._formats = []
        make_format = cache(partial(FrameFormat, names, full_paths=full_paths))  # Events may share one.
        for event in header.events:
            own = choose_fields(event, fields)
            # The members of a read group are printed with their leader's stack.
            has_stacks = any(
                one.has_stacks for one in (header.events if event.sample_type & Sample.READ else [event])
            )
            self._formats.append(make_format(own, stacked=call_graph and has_stacks and "ip" in own))
        self._memos = {form: FrameMemo(form.texts) for form in self._formats}

    def chunks(self, batch: Batch, stacks: Stacks) -> Iterator[bytes]:
        """Do the formatting now, and leave the joining to the iterator.

        There is a piece per frame shown. A leaf's piece also ends the sample before and begins its own.
        """
        if not len(batch):
            return iter(())
        lengths = np.where(
            np.array([form.stacked for form in self._formats]).take(batch.event), stacks.lengths, 1
        )
        bounds = row_bounds(lengths)
        groups = by_event(batch.event)
        if len(groups) == 1 and (form := self._formats[groups[0][0]]).stacked:
            pieces = self._frames(form, stacks, slice(None))
        else:
            pieces = np.full(bounds[-1], b"", object)
            for event, samples in groups:
                if "ip" in (form := self._formats[event]).fields:
                    frames = runs(stacks.bounds[:-1][samples], lengths[samples])
                    pieces[runs(bounds[:-1][samples], lengths[samples])] = self._frames(form, stacks, frames)
        for event, samples in groups:
            leaves = bounds[:-1][samples]
            rows = zip(*self._heads(event, batch, stacks, samples), pieces.take(leaves), strict=False)
            pieces[leaves] = np.fromiter(map(b"".join, rows), object, len(leaves))
        pieces[0] = pieces[0][1:]
        pieces[-1] += b"\n"
        steps = range(0, len(pieces), _PIECES_PER_CHUNK)
        return (b"".join(pieces[at : at + _PIECES_PER_CHUNK].tolist()) for at in steps)

    def _frames(self, form: FrameFormat, stacks: Stacks, frames: Ints | slice) -> Ints:
        columns = [stacks.sites, stacks.addresses, *([stacks.hows] if "method" in form.fields else [])]
        return self._memos[form].objects(*(column[frames] for column in columns))

    def _heads(
        self, event: int, batch: Batch, stacks: Stacks, samples: Ints | slice
    ) -> Iterator[Iterable[bytes]]:
        """List the columns of the samples' first lines."""
        form = self._formats[event]
        fields, threads = form.fields, _threads(form, batch, samples)
        yield threads
        parts: list[Ints | bytes] = []
        if "time" in fields:
            seconds, rest = np.divmod(batch.time[samples].view(np.uint64), 10**9)
            rest, width = (rest, 9) if self._nanoseconds else (rest // 1000, 6)
            parts += digits(seconds, 5), b".", digits(rest, width, fill=ord("0")), b": "
        if "period" in fields:
            parts += digits(batch.period[samples], 10), b" "
        yield texts(len(threads), *parts)
        if "event" in fields:
            name = printable(self._header.events[event].name).rjust(self._event_width)
            yield repeat(f"{name}: ".encode())
        if "trace" in fields and (tracepoint := self._header.events[event].tracepoint):
            yield encoded(self._traces(tracepoint, batch, samples))
        if "addr" in fields:
            yield texts(len(threads), digits(batch.addr[samples], 16, base=16))
        if "stop" in fields:
            yield encoded(STOPS, b"[", b"] ").take(stacks.stop[samples])
        if form.stacked:
            yield repeat(b"\n")

    def _traces(self, tracepoint: Tracepoint, batch: Batch, samples: Ints | slice) -> Iterator[str]:
        from pyunwind.perfdata.fields import SampleFields

        for writer, at in zip(batch.writer[samples].tolist(), batch.record_at[samples].tolist(), strict=True):
            values = tracepoint.decode(SampleFields(self._header.events[writer], batch.data, at).raw)
            pairs = (
                f"{name}={value.hex() if isinstance(value, bytes) else value}"
                for name, value in values.items()
                if not name.startswith("common_")
            )
            yield " ".join(pairs)


def _threads(form: FrameFormat, batch: Batch, samples: Ints | slice) -> Ints:
    """Format what comes before each sample's time, once for each thread and CPU."""
    fields, layout = form.fields, "\n"
    if "comm" in fields:
        layout += "{0} " if form.stacked else "{0:>16} "
    if {"pid", "tid"} <= fields:
        layout += "{1:7}/{2:<7} "
    elif fields & {"pid", "tid"}:
        layout += "{1:7} " if "pid" in fields else "{2:7} "
    if "cpu" in fields:
        layout += "[{3:03}] "
    comm, *numbers = (column[samples] for column in (batch.comm, batch.pid, batch.tid, batch.cpu))
    chosen, inverse = distinct_rows(comm, numbers)
    comms = map(printable, pick(batch.comms, comm.take(chosen)))
    made = map(layout.format, comms, *(column.take(chosen).tolist() for column in numbers))
    return np.array([text.encode() for text in made], object).take(inverse)
