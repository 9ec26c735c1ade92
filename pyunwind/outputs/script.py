"""The text of `perf script`, as perf 7 prints it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.arrays import runs
from pyunwind.errors import Error
from pyunwind.naming import FrameMemo, Names
from pyunwind.outputs.text import printable
from pyunwind.perfdata.constants import Sample
from pyunwind.perfdata.event import TRACEPOINT
from pyunwind.perfdata.samples import by_event
from pyunwind.rule import STOPS
from pyunwind.walk.sites import HOWS, NOWHERE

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
    if event.type == TRACEPOINT and not _has_stacks(event):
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


def _has_stacks(event: Event) -> bool:
    return bool(event.sample_type & (Sample.CALLCHAIN | Sample.STACK_USER))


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
        self._names = names
        self._nanoseconds = nanoseconds
        self._full_paths = full_paths
        self._fields = [choose_fields(event, fields) for event in header.events]
        # The members of a read group are printed with their leader's stack.
        self._stacked = [
            call_graph
            and "ip" in own
            and any(map(_has_stacks, header.events if e.sample_type & Sample.READ else [e]))
            for e, own in zip(header.events, self._fields, strict=True)
        ]
        self._memos: dict[tuple[frozenset[str], bool], FrameMemo] = {}
        self._event_width = max(len(printable(event.name)) for event in header.events)

    def chunks(self, batch: Batch, stacks: Stacks) -> Iterator[bytes]:
        """Do the formatting now, and leave the joining to the iterator."""
        shown = np.array([self._depth_shown(index) for index in range(len(self._fields))]).take(batch.event)
        lengths = np.minimum(stacks.lengths, shown)
        ends = (lengths + 2).cumsum()
        pieces = np.empty(int(ends[-1]) if len(ends) else 0, object)
        pieces[ends - 1] = "\n"
        is_frame = np.ones(len(pieces), np.bool_)
        is_frame[ends - 1] = is_frame[ends - lengths - 2] = False
        frame_at = is_frame.nonzero()[0]
        for event, samples in by_event(batch.event):
            heads = self._heads(event, batch, stacks, samples)
            pieces[(ends - lengths - 2)[samples]] = np.fromiter(heads, object)
            fields, stacked = self._fields[event], self._stacked[event]
            if "ip" not in fields:
                continue
            own = np.repeat(batch.event == event, lengths) if not isinstance(samples, slice) else samples
            frames = (
                own
                if stacked and (lengths == stacks.lengths).all()
                else runs(stacks.bounds[:-1], lengths)[own]
            )
            columns = [stacks.sites, stacks.addresses, *([stacks.hows] if "method" in fields else [])]
            memo = self._memos.setdefault((fields, stacked), FrameMemo(partial(self._lines, fields, stacked)))
            pieces[frame_at[own]] = memo.objects(*(column[frames] for column in columns))
        steps = range(0, len(pieces), _PIECES_PER_CHUNK)
        return ("".join(pieces[at : at + _PIECES_PER_CHUNK].tolist()).encode() for at in steps)

    def _depth_shown(self, event: int) -> int:
        return 1 << 40 if self._stacked[event] else "ip" in self._fields[event]

    def _heads(self, event: int, batch: Batch, stacks: Stacks, samples: Ints | slice) -> Iterator[str]:
        fields, stacked = self._fields[event], self._stacked[event]
        layout = ""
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
        add("\n" if stacked else "")
        count = len(batch.event[samples])
        return map(layout.__mod__, zip(*columns, strict=True) if columns else [()] * count)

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

    def _lines(
        self, fields: frozenset[str], stacked: bool, sites: Ints, addresses: Ints, hows: Ints | None = None
    ) -> Iterator[str]:
        names = self._names
        names.update()
        if "srcline" in fields:
            names.load_lines(sites.tolist())
        lead, end = ("\t%16x", "\n") if stacked else (" %16x", "")
        for index, (site, address) in enumerate(zip(sites.tolist(), addresses.tolist(), strict=True)):
            module, offset, symbol = names.sites.modules[site], names.sites.offsets[site], names.symbols[site]
            inlined = names.inlined[site] if stacked else ()
            start = lead % address
            distance = f"+{offset - symbol.start:#x}" if symbol and "symoff" in fields else ""
            text = ""
            for level, name in enumerate((*inlined, symbol.name if symbol else "[unknown]")):
                text += f"{start} {printable(name)}{distance}" if "sym" in fields else start
                if level == len(inlined) and "dsoff" in fields and site != NOWHERE:
                    text += f" ({printable(module.path)}+{offset:#x})"
                elif level == len(inlined) and ("dso" in fields or "dsoff" in fields):
                    text += f" ({printable(module.path)})"
                if level == len(inlined) and hows is not None:
                    text += f" [{', '.join(filter(None, HOWS[hows[index]]))}]"
                if "srcline" in fields and site != NOWHERE:
                    text += "\n  " + printable(self._source_line(site, level))
                text += " (inlined)\n" if level < len(inlined) else end
            yield text

    def _source_line(self, site: int, level: int) -> str:
        file, line = self._names.line(site, level)
        if file:
            return f"{file if self._full_paths else file.rpartition('/')[2]}:{line or 0}"
        sites = self._names.sites
        return f"{sites.modules[site].path.rpartition('/')[2]}[{sites.offsets[site]:x}]"
