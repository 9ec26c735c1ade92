"""What `perf script` takes from the records between the samples: lines of their own, and names for data."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import Numbering, groups
from pyunwind.engine.sample_fields import has_fault_address
from pyunwind.engine.side_records import SideRecord, side_records
from pyunwind.outputs.script.data_addresses import DataNames
from pyunwind.outputs.script.frames import FrameFormat, encoded
from pyunwind.outputs.script.heads import thread_texts
from pyunwind.outputs.script.records import ThreadNames, kinds_shown, record_text
from pyunwind.perfdata.constants import Record

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints, Objects
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.header import Header


class Others(NamedTuple):
    """The records to show. Each goes `before` the sample with that index."""

    records: list[SideRecord]
    comms: list[str]
    times: Ints
    before: Ints


class Interleaved:
    def __init__(
        self, header: Header, formats: list[FrameFormat], shown: Collection[str], cpus: Collection[int] | None
    ) -> None:
        self._header, self._formats, self._cpus = header, formats, cpus
        self._kinds = kinds_shown(shown)
        self._threads = ThreadNames()
        self._faults = [
            index
            for index, event in enumerate(header.events)
            if has_fault_address(event) and "addr" in formats[index].fields
        ]
        self._data = DataNames(header)
        self.data_names: dict[int, str] = {}
        """By sample of the latest batch."""

    def read(self, batch: Batch, samples: Ints) -> Others | None:
        """Follow the next batch, of which `samples` are shown."""
        if self._faults:
            found = self._data.of(batch, samples[np.isin(batch.event.take(samples), self._faults)])
            self.data_names = {
                row: each.text(self._formats[batch.event.item(row)].fields) for row, each in found.items()
            }
        records, comms = [], []
        for record in side_records(self._header, batch, {*self._kinds, Record.FORK, Record.COMM}):
            comm = self._threads.follow(record)
            if record.kind in self._kinds and (self._cpus is None or record.cpu in self._cpus):
                records.append(record)
                comms.append(comm)
        times = np.array([record.time for record in records], np.int64)
        before = np.maximum.accumulate(batch.time.take(samples).searchsorted(times))
        return Others(records, comms, times, before) if records else None

    def lines(self, others: Others, times: Objects) -> Objects:
        kind, misc, event, _, cpu, pid, tid = np.array([record[:7] for record in others.records]).T
        comms = Numbering()
        columns = comms.of(others.comms), pid, tid, cpu, kind, misc
        lines = encoded(record_text(record, self._header.order) for record in others.records)
        for index, rows in groups(event):
            form = self._formats[index]
            heads = thread_texts(
                form.fields, form.stacked, list(comms), *(each.take(rows) for each in columns)
            )
            lines[rows] = (heads + times[rows] if "time" in form.fields else heads) + lines[rows]
        return lines
