"""A recording's samples one at a time, with the periods that `--trace-offcpu` gives them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from heapq import merge
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.compat.rare_fields import rare_fields
from pyunwind.compat.simpleperf.entries import UNKNOWN
from pyunwind.compat.simpleperf.structs import SampleStruct
from pyunwind.engine.side_records import SWITCHES, SideRecord, side_records
from pyunwind.perfdata.constants import Misc, Record, SampleType
from pyunwind.perfdata.layout import Words, locate
from pyunwind.perfdata.samples import by_event

if TYPE_CHECKING:
    from pyunwind.binary.mappings import Mappings
    from pyunwind.columnar.arrays import Ints
    from pyunwind.engine.passes import Passes
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.fields import SampleFields
    from pyunwind.perfdata.header import Header
    from pyunwind.walk.stacks import Stacks

MIXED, BOTH, ON_CPU, OFF_CPU = "mixed-on-off-cpu", "on-off-cpu", "on-cpu", "off-cpu"


class Pending(NamedTuple):
    """A sample whose call chain is yet to be described. It outlives its batch."""

    sample: SampleStruct
    event: int
    frames: list[tuple[int, int]]
    """The site and the address of each."""
    space: Mappings
    kernel_space: Mappings
    fields: SampleFields | None
    process_name: str = UNKNOWN

    @property
    def time(self) -> int:
        return self.sample.time


def off_cpu_modes(header: Header) -> list[str]:
    """The default comes first. Waits are nanoseconds, and can be mixed only with those of a clock."""
    if header.meta_info.get("trace_offcpu") != "true":
        return []
    return [MIXED] * (header.events[0].unit == "nanoseconds") + [BOTH, ON_CPU, OFF_CPU]


def samples_of(passes: Passes, mode: str | None) -> Iterator[Pending]:
    """`mode` is one of `off_cpu_modes`, if there are any."""
    records = _records(passes, SWITCHES if mode else ())
    return _with_waits(records, mode) if mode else (each for each in records if isinstance(each, Pending))


def _records(passes: Passes, kinds: Iterable[int]) -> Iterator[Pending | SideRecord]:
    """Yield the samples, each with the name of its main thread, and the other records of some kinds."""
    names: dict[int, str] = {}
    for batch, stacks in passes.unwound():
        passes.names.update()
        others = side_records(passes.header, batch, (Record.COMM, Record.FORK, *kinds))
        sources: list[Iterable[Pending | SideRecord]] = [others, _samples(passes.header, batch, stacks)]
        for record in merge(*sources, key=lambda record: record.time):
            if isinstance(record, Pending):
                yield record._replace(process_name=names.get(record.sample.pid, UNKNOWN))
            elif record.kind == Record.COMM:
                names[record.fields[1]] = record.name
            elif record.kind == Record.FORK:
                _, _, tid, parent_tid = record.fields
                names[tid] = names.get(parent_tid, UNKNOWN)
            else:
                yield record


def _samples(header: Header, batch: Batch, stacks: Stacks) -> Iterator[Pending]:
    sites, addresses, bounds = stacks.sites.tolist(), stacks.addresses.tolist(), stacks.bounds.tolist()
    columns = (
        *(
            batch.ip.view(np.uint64),
            batch.pid,
            batch.tid,
            batch.comm,
            batch.time,
            batch.cpumode == Misc.KERNEL,
        ),
        *(
            batch.cpu.clip(0),
            _periods(header, batch),
            batch.event,
            batch.writer,
            batch.space,
            batch.kernel_space,
        ),
    )
    rows = zip(*(column.tolist() for column in columns), strict=True)
    for row, fields, start, end in zip(rows, rare_fields(header, batch), bounds, bounds[1:], strict=False):
        ip, pid, tid, comm, time, in_kernel, cpu, period, event, writer, space, kernel_space = row
        if event == writer:  # The counters that were read with a sample are no samples to simpleperf.
            name = UNKNOWN if batch.comms[comm] == f":{tid}" else batch.comms[comm]
            sample = SampleStruct(ip, pid, tid, name, time, in_kernel, cpu, period)
            frames = list(zip(sites[start:end], addresses[start:end], strict=True))
            yield Pending(
                sample, event, frames, batch.spaces[space], batch.kernel_spaces[kernel_space], fields
            )


def _periods(header: Header, batch: Batch) -> Ints:
    """Where counters were read, a batch has their increase, as perf does. simpleperf keeps the period."""
    periods, words = batch.period.copy(), Words(batch.data, header.byte_order)
    for index, rows in by_event(batch.writer):
        if (
            event := header.events[index]
        ).sample_type & SampleType.READ and event.sample_type & SampleType.PERIOD:
            periods[rows] = words(locate(event, batch.record_at[rows], words.count)[SampleType.PERIOD][0])
    return periods


def _with_waits(records: Iterable[Pending | SideRecord], mode: str) -> Iterator[Pending]:
    """A sample of the second event, sched_switch, is held back until its thread is seen to run again."""
    waiting: dict[int, Pending] = {}
    for record in records:
        if isinstance(record, SideRecord) and record.misc & Misc.SWITCH_OUT:
            continue
        tid = record.tid if isinstance(record, SideRecord) else record.sample.tid
        if left := waiting.pop(tid, None):
            sample = left.sample._replace(period=max(record.time - left.time, 1))
            yield left._replace(sample=sample, event=0 if mode == MIXED else left.event)
        if isinstance(record, SideRecord):
            continue
        if record.event and mode != ON_CPU:
            waiting[tid] = record
        elif not record.event and mode != OFF_CPU:
            yield record
