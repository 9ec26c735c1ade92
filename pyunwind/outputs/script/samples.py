"""The text of `perf script`, as perf 7 prints it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, cached_property, partial, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import groups, row_bounds, runs
from pyunwind.columnar.digits import digits, texts
from pyunwind.engine.naming import FrameMemo, Names
from pyunwind.outputs.script.fields import choose_fields
from pyunwind.outputs.script.frames import FrameFormat, encoded
from pyunwind.outputs.script.heads import ShownTimes, TimeStyle, thread_texts, time_blocks
from pyunwind.outputs.text import printable
from pyunwind.perfdata.constants import Record, SampleType
from pyunwind.rule import STOPS, Stop

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Ints, Objects
    from pyunwind.outputs.script.details import Details
    from pyunwind.outputs.script.interleaving import Interleaved
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.header import Header
    from pyunwind.walk.stacks import Stacks

_PIECES_PER_CHUNK = 2048
"""A chunk this size stays in the CPU's cache while it is joined and written."""


class Style(NamedTuple):
    fields: list[str]
    """The arguments of -F."""
    nanoseconds: bool = False
    call_graph: bool = True
    full_paths: bool = False
    clock: TimeStyle = "absolute"
    records: Collection[str] = ()
    """Which groups of other records to show."""
    cpus: Collection[int] | None = None
    """The CPUs whose other records are shown."""
    shows_samples: Callable[[Stacks], Flags] | None = None
    shows_scopes: Callable[[Ints], Flags] | None = None


class ScriptText:
    """Formats each sample's first line, and each distinct frame once."""

    def __init__(self, header: Header, names: Names, style: Style) -> None:
        self._header, self._names, self._style = header, names, style
        self._event_width = max(len(printable(event.name)) for event in header.events)
        self._formats = []
        # Events may share one.
        make_format = cache(
            partial(FrameFormat, names, full_paths=style.full_paths, shows=style.shows_scopes)
        )
        for event in header.events:
            own = choose_fields(event, style.fields, call_graph=style.call_graph)
            # The members of a read group are printed with their leader's stack.
            group = header.events if event.sample_type & SampleType.READ else [event]
            stacked = style.call_graph and "ip" in own and any(one.has_stacks for one in group)
            self._formats.append(make_format(own, stacked=stacked))
        self._memo = cache(lambda form, _: FrameMemo(form.texts))
        self._times = ShownTimes(style.clock)
        self._interleaved: Interleaved | None = None
        all_fields = frozenset().union(*(form.fields for form in self._formats))
        if style.records or "addr" in all_fields:
            from pyunwind.outputs.script.interleaving import Interleaved

            self._interleaved = Interleaved(header, self._formats, style.records, style.cpus)
        self.is_sequential = bool(self._interleaved or style.clock != "absolute" or "srccode" in all_fields)
        """Whether a batch's text depends on those before it."""

    @cached_property
    def _details(self) -> Details:
        from pyunwind.outputs.script.details import Details

        return Details(self._header, self._names)

    def chunks(self, batch: Batch, stacks: Stacks) -> Iterator[bytes]:
        """Do the formatting now, and leave the joining to the iterator.

        There is a piece per frame shown. A leaf's piece also ends the line before and begins its own.
        """
        shows = self._style.shows_samples
        shown = shows(stacks).nonzero()[0] if shows and len(batch) else np.arange(len(batch))
        times, others = batch.time.take(shown), self._interleaved and self._interleaved.read(batch, shown)
        if others:
            merged = self._times.of(np.insert(times, others.before, others.times))
            is_other = np.insert(np.zeros(len(times), np.bool_), others.before, True)
            times, other_times = merged[~is_other], merged[is_other]
        else:
            times = self._times.of(times)

        events = batch.event.take(shown)
        is_stacked = np.array([form.stacked for form in self._formats]).take(events)
        lengths = np.where(is_stacked, stacks.lengths.take(shown), 1)
        bounds, by_event = row_bounds(lengths), list(groups(events))
        if len(by_event) == 1 and len(shown) == len(batch) and is_stacked[0]:
            pieces = self._frames(self._formats[events[0]], stacks, slice(None))
        else:
            pieces = np.full(bounds[-1], b"", object)
            for event, rows in by_event:
                if "ip" in (form := self._formats[event]).fields:
                    frames = runs(stacks.bounds.take(shown[rows]), lengths[rows])
                    pieces[runs(bounds[rows], lengths[rows])] = self._frames(form, stacks, frames)
        for event, rows in by_event:
            leaves, samples = bounds[rows], shown[rows]
            heads = self._heads(event, batch, stacks, samples, times[rows])
            pieces[leaves] = reduce(np.add, heads) + pieces.take(leaves)
            for tail in self._tails(self._formats[event].fields, batch, stacks, samples):
                pieces[bounds[rows + 1] - 1] += np.fromiter(tail, object)
        if others and self._interleaved:
            blocks = time_blocks(other_times, nanoseconds=self._style.nanoseconds)
            lines = self._interleaved.lines(others, texts(len(other_times), *blocks))
            pieces = np.insert(pieces, bounds.take(others.before), lines)
        if len(pieces):
            pieces[0] = pieces[0][1:]
            pieces[-1] += b"\n"
        steps = range(0, len(pieces), _PIECES_PER_CHUNK)
        return (b"".join(pieces[at : at + _PIECES_PER_CHUNK].tolist()) for at in steps)

    def _frames(self, form: FrameFormat, stacks: Stacks, frames: Ints | slice) -> Objects:
        has_hows = "method" in form.fields or STOPS.index(Stop.JOINED) in stacks.stop
        columns = [stacks.addresses, stacks.hows] if has_hows else [stacks.addresses]
        return self._memo(form, has_hows).objects(stacks.sites[frames], *(each[frames] for each in columns))

    def _heads(
        self, event: int, batch: Batch, stacks: Stacks, samples: Ints, times: Ints
    ) -> Iterator[Objects]:
        """List the columns of the samples' first lines."""
        form, count = self._formats[event], len(samples)
        fields = form.fields
        thread = (each.take(samples) for each in (batch.comm, batch.pid, batch.tid, batch.cpu))
        kinds = np.full(count, Record.SAMPLE)
        yield thread_texts(fields, form.stacked, batch.comms, *thread, kinds, batch.misc.take(samples))
        blocks = time_blocks(times, nanoseconds=self._style.nanoseconds) if "time" in fields else []
        if "period" in fields:
            blocks += [digits(batch.period.take(samples), 10), b" "]
        if "event" in fields:
            name = printable(self._header.events[event].name).rjust(self._event_width)
            blocks.append(f"{name}: ".encode())
        end = b"\n" * form.stacked
        if details := list(self._head_details(event, batch, stacks, samples)):
            yield from (texts(count, *blocks), *details, texts(count, end))
        else:
            yield texts(count, *blocks, end)

    def _head_details(self, event: int, batch: Batch, stacks: Stacks, samples: Ints) -> Iterator[Objects]:
        """List the columns that only some events have, or that must be asked for."""
        fields, count = self._formats[event].fields, len(samples)
        tracepoint = self._header.events[event].tracepoint if "trace" in fields else None
        if tracepoint:
            yield encoded(self._details.traces(tracepoint, batch, samples))
        if "addr" in fields and self._interleaved:
            yield texts(count, digits(batch.addr.take(samples), 16, base=16))
            yield encoded(self._interleaved.data_names.get(sample, "") for sample in samples.tolist())
        if "stop" in fields:
            opening = b" [" if tracepoint or "addr" in fields else b"["
            yield encoded(STOPS, opening, b"] ").take(stacks.stop.take(samples))

    def _tails(
        self, fields: frozenset[str], batch: Batch, stacks: Stacks, samples: Ints
    ) -> Iterator[Iterable[bytes]]:
        """List the columns that follow the samples' frames."""
        if "uregs" in fields:
            yield self._details.registers(batch, samples)
        if "srccode" in fields:
            leaves = stacks.sites.take(stacks.bounds.take(samples))
            yield self._details.source_code(batch.tid.take(samples), leaves)
