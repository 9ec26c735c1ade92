"""The fields of a sample that batches have no columns for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.compat.data_source import NOT_RECORDED
from pyunwind.perfdata.constants import ReadFormat, SampleType
from pyunwind.perfdata.fields import SampleFields
from pyunwind.perfdata.layout import Words, locate
from pyunwind.perfdata.samples import by_event

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.perfdata.header import Header

_RARE = (
    *(SampleType.READ, SampleType.RAW, SampleType.BRANCH_STACK, SampleType.WEIGHT, SampleType.WEIGHT_STRUCT),
    *(SampleType.TRANSACTION, SampleType.PHYS_ADDR, SampleType.STREAM_ID),
)
_TIMES = ReadFormat.TIME_ENABLED | ReadFormat.TIME_RUNNING


def shows_registers(event: Event) -> bool:
    """Registers that merely came with a stack dump were not asked for, and perf leaves them out too."""
    asked = event.sample_type & (SampleType.REGS_USER | SampleType.STACK_USER) == SampleType.REGS_USER
    return asked or bool(event.sample_type & SampleType.REGS_INTR)


def rare_fields(header: Header, batch: Batch) -> Iterator[SampleFields | None]:
    """Decode each sample, but only if its event has such fields: it takes longer than all the rest."""
    worthwhile = [
        shows_registers(event) or event.sample_type & sum(_RARE) or event.read_format & _TIMES
        for event in header.events
    ]
    for writer, at in zip(batch.writer.tolist(), batch.record_at.tolist(), strict=True):
        yield SampleFields(header.events[writer], batch.data, at) if worthwhile[writer] else None


def data_sources(header: Header, batch: Batch) -> Ints:
    """`--call-graph dwarf` records this one field, so it is read as a column."""
    sources = np.full(len(batch), NOT_RECORDED, np.int64)
    words = Words(batch.data, header.byte_order)
    for index, rows in by_event(batch.writer):
        fields = locate(header.events[index], batch.record_at[rows], words.count)
        if SampleType.DATA_SRC in fields:
            sources[rows] = words(fields[SampleType.DATA_SRC][0])
    return sources
