"""What `perf script` takes from the records between the samples: lines of their own, and names for data."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import ADDRESS_MASK, Numbering, groups
from pyunwind.engine.sample_fields import has_fault_address
from pyunwind.engine.side_records import SideRecord, side_records
from pyunwind.outputs.script.data_addresses import FOLLOWED, DataNames
from pyunwind.outputs.script.frames import FrameFormat, encoded
from pyunwind.outputs.script.heads import thread_texts
from pyunwind.outputs.script.records import ThreadNames, kinds_shown, record_text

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
        self._data = DataNames(formats[self._faults[0]].fields) if self._faults else None
        self.data_names: dict[int, str] = {}
        """By sample of the latest batch."""

    def read(self, batch: Batch, samples: Ints) -> Others | None:
        """Follow the next batch, of which `samples` are shown."""
        faults = samples[np.isin(batch.event.take(samples), self._faults)].tolist()[::-1]
        self.data_names, records, comms = {}, [], []

        def name_data(until: float) -> None:
            while self._data and faults and batch.time.item(faults[-1]) < until:
                row = faults.pop()
                code, address = batch.spaces[batch.space.item(row)], batch.addr.item(row) & ADDRESS_MASK
                self.data_names[row] = self._data.text(batch.pid.item(row), code, address)

        for record in side_records(self._header, batch, {*self._kinds, *FOLLOWED}):
            name_data(record.time)
            if self._data:
                self._data.follow(record)
            comm = self._threads.follow(record)
            if record.kind in self._kinds and (self._cpus is None or record.cpu in self._cpus):
                records.append(record)
                comms.append(comm)
        name_data(float("inf"))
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
