"""The text of `perf script`, as perf 7 prints it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.arrays import row_bounds, runs
from pyunwind.errors import Error
from pyunwind.naming import FrameMemo, Names
from pyunwind.outputs.script_frames import FrameFormat
from pyunwind.outputs.text import printable
from pyunwind.perfdata.constants import Sample
from pyunwind.perfdata.event import TRACEPOINT
from pyunwind.perfdata.samples import by_event
from pyunwind.rule import STOPS

if TYPE_CHECKING:
    from pyunwind.arrays import Ints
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
"""A chunk this size stays in the CPU's cache while it is joined, encoded and written."""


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
        for event in header.events:
            own = choose_fields(event, fields)
            # The members of a read group are printed with their leader's stack.
            has_stacks = any(
                one.has_stacks for one in (header.events if event.sample_type & Sample.READ else [event])
            )
            self._formats.append(
                FrameFormat(names, own, call_graph and has_stacks and "ip" in own, full_paths)
            )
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
            pieces = np.full(bounds[-1], "", object)
            for event, samples in groups:
                if "ip" in (form := self._formats[event]).fields:
                    frames = runs(stacks.bounds[:-1][samples], lengths[samples])
                    pieces[runs(bounds[:-1][samples], lengths[samples])] = self._frames(form, stacks, frames)
        for event, samples in groups:
            leaves = bounds[:-1][samples]
            pieces[leaves] = np.fromiter(
                self._heads(event, batch, stacks, samples, pieces.take(leaves)), object
            )
        pieces[0] = pieces[0][1:]
        pieces[-1] += "\n"
        steps = range(0, len(pieces), _PIECES_PER_CHUNK)
        return ("".join(pieces[at : at + _PIECES_PER_CHUNK].tolist()).encode() for at in steps)

    def _frames(self, form: FrameFormat, stacks: Stacks, frames: Ints | slice) -> Ints:
        columns = [stacks.sites, stacks.addresses, *([stacks.hows] if "method" in form.fields else [])]
        return self._memos[form].objects(*(column[frames] for column in columns))

    def _heads(
        self, event: int, batch: Batch, stacks: Stacks, samples: Ints | slice, leaves: Ints
    ) -> Iterator[str]:
        _, fields, stacked, _ = self._formats[event]
        layout = "\n"
        columns: list[Any] = []

        def add(text: str, *values: Ints) -> None:
            nonlocal layout
            layout += text
            columns.extend(column[samples].tolist() for column in values)

        if "comm" in fields:
            add(
                "%s " if stacked else "%16s ",
                np.array(list(map(printable, batch.comms)), object).take(batch.comm),
            )
        if {"pid", "tid"} <= fields:
            add("%7d/%-7d ", batch.pid, batch.tid)
        elif fields & {"pid", "tid"}:
            add("%7d ", batch.pid if "pid" in fields else batch.tid)
        if "cpu" in fields:
            add("[%03d] ", batch.cpu)
        if "time" in fields:
            seconds, rest = np.divmod(batch.time.view(np.uint64), 10**9)
            add(
                *(
                    ("%5d.%09d: ", seconds, rest)
                    if self._nanoseconds
                    else ("%5d.%06d: ", seconds, rest // 1000)
                )
            )
        if "period" in fields:
            add("%10d ", batch.period.view(np.uint64))
        if "event" in fields:
            add(printable(self._header.events[event].name).rjust(self._event_width).replace("%", "%%") + ": ")
        if "trace" in fields and (tracepoint := self._header.events[event].tracepoint):
            layout += "%s"
            columns.append(self._traces(tracepoint, batch, samples))
        if "addr" in fields:
            add("%16x", batch.addr.view(np.uint64))
        if "stop" in fields:
            add("[%s] ", np.array(STOPS, object).take(stacks.stop))
        layout += "\n%s" if stacked else "%s"
        return map(layout.__mod__, zip(*columns, leaves.tolist(), strict=True))

    def _traces(self, tracepoint: Tracepoint, batch: Batch, samples: Ints | slice) -> Iterator[str]:
        from pyunwind.perfdata.fields import SampleFields

        for writer, at in zip(batch.writer[samples].tolist(), batch.record_at[samples].tolist(), strict=True):
            values = tracepoint.decode(SampleFields(self._header.events[writer], batch.data, at).raw)
            pairs = (
                f"{name}={value.hex() if isinstance(value, bytes) else value}"
                for name, value in values.items()
                if not name.startswith("common_")
            )
            yield printable(" ".join(pairs))
