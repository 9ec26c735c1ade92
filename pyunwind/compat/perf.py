"""The part of perf's `perf` module that reads recordings: `from pyunwind.compat import perf`.

    perf.session(perf.data("perf.data"), sample=callback).process_events()

The names, lower-case classes included, are perf's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pyunwind.compat.addresses import AddressBook, CodeAddress, dso_name, innermost_lines, source_code
from pyunwind.compat.callchains import Callchains, frame_rows
from pyunwind.compat.rare_fields import data_sources, rare_fields
from pyunwind.compat.trace_fields import field_values
from pyunwind.engine.side_records import SWITCHES, SideRecord, side_records
from pyunwind.errors import Error
from pyunwind.perfdata.constants import Misc, Record, SampleType
from pyunwind.perfdata.fields import SampleFields
from pyunwind.recording import Recording, passes_of
from pyunwind.walk.sites import UNKNOWN

if TYPE_CHECKING:
    import os

    from pyunwind.columnar.arrays import Ints
    from pyunwind.engine.naming import Names
    from pyunwind.perfdata.event import Event

__all__ = [
    "branch_entry",
    "callchain_node",
    "data",
    "evsel",
    "sample_event",
    "session",
    "switch_event",
    "thread",
]

TYPE_HARDWARE, TYPE_SOFTWARE, TYPE_TRACEPOINT, TYPE_HW_CACHE, TYPE_RAW, TYPE_BREAKPOINT = range(6)
RECORD_SAMPLE, RECORD_SWITCH, RECORD_SWITCH_CPU_WIDE = Record.SAMPLE, *SWITCHES
RECORD_MISC_SWITCH_OUT, RECORD_MISC_SWITCH_OUT_PREEMPT = Misc.SWITCH_OUT, Misc.SWITCH_OUT_PREEMPT


class data:
    """A recording, by its path ("-" is standard input) or descriptor. `options` go to `pyunwind.open`."""

    def __init__(self, path: str | os.PathLike[str] = "perf.data", fd: int = -1, **options: Any) -> None:
        if fd >= 0 or path == "-":
            self._recording = Recording(open(max(fd, 0), "rb", closefd=False), **options)  # noqa: SIM115
        else:
            self._recording = Recording(path, **options)

    def __del__(self) -> None:
        # perf's interface has no way to close a recording.
        if "_recording" in vars(self):
            self._recording.close()


class evsel:
    """A recorded event, which prints as `evsel(NAME)`."""

    def __init__(self, event: Event) -> None:
        self._event, self._tracepoint = event, event.tracepoint
        self.type, self.config, self.ids = event.type, event.config, event.ids
        self.sample_type, self.read_format = event.sample_type, event.read_format
        self.size, self.sample_period = len(event.attr), event.field("sample_period")

    def __repr__(self) -> str:
        return f"evsel({self._event.name})"


class thread:
    """A thread, as of its latest sample."""

    def __init__(self, comm: str, pid: int, tid: int, ppid: int, cpu: int) -> None:
        self._comm, self.pid, self.tid, self.ppid, self.cpu = comm, pid, tid, ppid, cpu

    def comm(self) -> str:
        """Return the thread's name."""
        return self._comm


class callchain_node(NamedTuple):
    """A frame. An unknown symbol or file is "[unknown]"."""

    ip: int
    symbol: str
    dso: str
    sym_offset: int | None


class branch_entry(NamedTuple):
    """A taken branch."""

    from_ip: int
    to_ip: int
    mispred: int
    predicted: int
    in_tx: int
    abort: int
    cycles: int
    type: int


def _of_place(part: str, field: str) -> Any:
    """A property that is None where the sample's ip has no such part."""
    return property(lambda sample: getattr(getattr(sample._place, part, None), field, None))


def _of_record(field: str) -> Any:
    """A property that has `SampleFields`' default if the sample has none of those."""
    return property(lambda sample: getattr(sample._fields or SampleFields, field))


class sample_event:
    """A sample. That of a tracepoint also has the tracepoint's fields as attributes."""

    type = RECORD_SAMPLE
    sample_insn_count = sample_cyc_count = 0
    dso_long_name = _of_place("module", "path")
    dso_bid = _of_place("module", "build_id")
    map_start = _of_place("mapping", "start")
    map_end = _of_place("mapping", "end")
    map_pgoff = _of_place("mapping", "offset")
    symbol = _of_place("symbol", "name")
    sym_start = _of_place("symbol", "start")
    sym_end = _of_place("symbol", "end")
    raw_buf = _of_record("raw")
    sample_stream_id = _of_record("stream_id")
    sample_phys_addr = _of_record("phys_addr")
    sample_weight = _of_record("weight")
    transaction = _of_record("transaction")

    def __init__(
        self,
        event: evsel,
        numbers: tuple[int, ...],
        callchain: list[callchain_node] | None,
        place: CodeAddress | None,
        fields: SampleFields | None,
    ) -> None:
        self.evsel, self.callchain, self._place, self._fields = event, callchain, place, fields
        self.sample_pid, self.sample_tid, self.sample_cpu, self.sample_time, self.sample_period = numbers[:5]
        self.sample_ip, self.sample_addr, self.sample_id, self.sample_data_src = numbers[5:]

    @property
    def dso(self) -> str | None:
        """The file that the ip is in."""
        return dso_name(self._place.module) if self._place else None

    @property
    def sym_offset(self) -> int | None:
        """How far the ip is into `symbol`."""
        return self._place.offset - self._place.symbol.start if self._place and self._place.symbol else None

    @property
    def brstack(self) -> list[branch_entry] | None:
        """The last branches, the newest first; None unless they were recorded."""
        if self._fields and self.evsel.sample_type & SampleType.BRANCH_STACK:
            return list(map(branch_entry._make, self._fields.branches))
        return None

    def srccode(self) -> tuple[str | None, int, str | None] | None:
        """Return the ip's source file, line and the text there."""
        return source_code(innermost_lines([self._place])[0]) if self._place else None

    @cached_property
    def _trace_fields(self) -> dict[str, Any]:
        return field_values(self.evsel._tracepoint, self.raw_buf) if self.evsel._tracepoint else {}

    def __getattr__(self, name: str) -> Any:
        if "evsel" in vars(self) and name in self._trace_fields:
            return self._trace_fields[name]
        raise AttributeError(f"pyunwind's sample_event has no attribute {name!r}")


class switch_event:
    """A thread leaves or gets a CPU. Only a recording of whole CPUs names the other thread."""

    def __init__(self, event: evsel, record: SideRecord) -> None:
        self.evsel, self.type, self.misc = event, record.kind, record.misc
        self.sample_pid, self.sample_tid = record.pid, record.tid
        self.sample_time, self.sample_cpu = record.time, record.cpu & 0xFFFFFFFF
        self.next_prev_pid, self.next_prev_tid = record.fields or (None, None)


class session:
    """Calls `sample` with each `sample_event`, and `context_switch` with each `switch_event`."""

    def __init__(
        self,
        data: data,
        sample: Callable[[sample_event], object] | None = None,
        *,
        context_switch: Callable[[switch_event], object] | None = None,
        **hooks: object,
    ) -> None:
        if lacking := [name for name, hook in hooks.items() if hook is not None]:
            raise Error(f"pyunwind's perf.session lacks the hooks {', '.join(lacking)}")
        self._data, self._sample, self._context_switch = data, sample, context_switch
        self._threads: dict[int, tuple[str, int, int, int, int]] = {}

    def process_events(self) -> None:
        """Go through the samples in time order."""
        passes = passes_of(self._data._recording)
        header = passes.header
        evsels = list(map(evsel, header.events))
        places: AddressBook[CodeAddress] = AddressBook(list)
        callchains = Callchains(passes.names, header.events, _nodes)
        for batch, stacks in passes.unwound():
            cpus, sources = batch.cpu & 0xFFFFFFFF, data_sources(header, batch)
            unsigned = (cpus, batch.time, batch.period, batch.ip, batch.addr, batch.id, sources)
            columns = (batch.pid, batch.tid, *(column.view(np.uint64) for column in unsigned))
            samples = map(
                sample_event,
                map(evsels.__getitem__, batch.event.tolist()),
                zip(*(column.tolist() for column in columns), strict=True),
                callchains.of(batch, stacks),
                places.of_samples(batch),
                rare_fields(header, batch),
            )
            states = (column.tolist() for column in (batch.comm, batch.ppid, batch.cpu))
            switches = side_records(header, batch, SWITCHES if self._context_switch else ())
            waiting = [switch_event(evsels[record.event], record) for record in switches][::-1]
            for sample, comm, ppid, cpu in zip(samples, *states, strict=True):
                while self._context_switch and waiting and waiting[-1].sample_time < sample.sample_time:
                    self._context_switch(waiting.pop())
                state = batch.comms[comm], sample.sample_pid, sample.sample_tid, ppid, cpu
                self._threads[sample.sample_tid] = state
                self._threads.setdefault(sample.sample_pid, state)
                if self._sample:
                    self._sample(sample)
            while self._context_switch and waiting:
                self._context_switch(waiting.pop())

    def find_thread(self, pid: int, tid: int = -1) -> thread | None:
        """Return the thread `tid`, or without one the main thread of `pid`; None if it has had no sample.

        Until the main thread has had a sample, another thread of the process stands in for it.
        """
        state = self._threads.get(pid if tid == -1 else tid)
        return thread(*state) if state else None


def _nodes(names: Names, scopes: Ints, addresses: Ints) -> Iterator[callchain_node]:
    for address, module, offset, symbol, name in frame_rows(names, scopes, addresses):
        distance = offset - symbol.start if symbol else None
        yield callchain_node(address, name or UNKNOWN.path, dso_name(module), distance)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise AttributeError(
            f"pyunwind lacks perf.{name}: it has only the part of perf that reads recordings"
        )
