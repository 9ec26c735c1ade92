"""The records other than samples, one object each, for the outputs that show them."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pyunwind.columnar.strings import c_string
from pyunwind.perfdata.constants import RECORD_HEADER_SIZE, Misc, Record, SampleType
from pyunwind.perfdata.layout import Words, fixed_offsets

if TYPE_CHECKING:
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.header import Header

THROTTLE, UNTHROTTLE = 5, 6
LAYOUTS = {
    Record.MMAP: "iiQQQ",
    Record.MMAP2: "iiQQQ24sII",
    Record.COMM: "ii",
    Record.FORK: "iiii",
    Record.EXIT: "iiii",
    Record.LOST: "QQ",
    Record.SWITCH: "",
    Record.SWITCH_CPU_WIDE: "ii",
    THROTTLE: "QQQ",
    UNTHROTTLE: "QQQ",
}
"""The fixed fields of each type, as linux/perf_event.h lists them."""
MMAPS = Record.MMAP, Record.MMAP2
SWITCHES = Record.SWITCH, Record.SWITCH_CPU_WIDE


class SideRecord(NamedTuple):
    """`cpu`, `pid` and `tid` are of the thread that caused it, or -1."""

    kind: int
    misc: int
    event: int
    time: int
    cpu: int
    pid: int
    tid: int
    fields: tuple[Any, ...]
    name: str
    """A mapped file's or a thread's."""

    @property
    def is_exec(self) -> bool:
        return self.kind == Record.COMM and bool(self.misc & Misc.COMM_EXEC)


def side_records(header: Header, batch: Batch, kinds: Collection[int]) -> Iterator[SideRecord]:
    """Yield a batch's records of some of the types in `LAYOUTS`, in time order."""
    records = batch.records.take(np.isin(batch.records.kind, list(kinds)))
    if not len(records.at):
        return
    words, events = Words(batch.data, header.byte_order), np.maximum(records.event, 0)

    def trailer(field: int, offset: int = 0) -> list[int]:
        from_end = np.array([fixed_offsets(event, field)[1] for event in header.events], np.int64)[events]
        values = words(records.at + records.size - from_end + offset, "i4")
        return list(np.where(from_end, values, -1).tolist())

    heads = records.kind, words(records.at + 4, "u2"), events, records.time
    threads = trailer(SampleType.CPU), trailer(SampleType.TID), trailer(SampleType.TID, 4)
    rows = zip(*(column.tolist() for column in heads), *threads, strict=True)
    for row, at, size in zip(rows, records.at.tolist(), records.size.tolist(), strict=True):
        layout, body = header.order + LAYOUTS[row[0]], batch.data[at + RECORD_HEADER_SIZE : at + size]
        if len(body) >= (fixed := struct.calcsize(layout)):
            name = c_string(body[fixed:]) if row[0] in (*MMAPS, Record.COMM) else ""
            yield SideRecord._make((*row, struct.unpack_from(layout, body), name))
