"""Samples as the dictionaries that `process_event` takes. What is unknown is an absent key."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind import arch as architectures
from pyunwind.compat import data_source
from pyunwind.compat.callchains import Callchains
from pyunwind.compat.places import Place, Places, dso_name
from pyunwind.compat.rare_fields import data_sources, rare_fields, shows_registers
from pyunwind.perfdata.constants import Read, Sample
from pyunwind.perfdata.event import SOFTWARE
from pyunwind.perfdata.fields import SampledRegisters, SampleFields
from pyunwind.walk.sites import NOWHERE

if TYPE_CHECKING:
    from pyunwind.binary.mappings import Mappings
    from pyunwind.naming import Names
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.perfdata.header import Header
    from pyunwind.walk.stacks import Stacks

Dictionary = dict[str, Any]

_NO_ID = (1 << 64) - 1
_PAGE_FAULTS = (2, 5, 6)
"""The software events for all, minor and major faults."""
_UNKNOWN = "[unknown]"


def _entries(names: Names, sites: list[int], levels: list[int], addresses: list[int]) -> Iterator[Dictionary]:
    """Make the templates that callchain entries are copied from."""
    names.load_lines(sites)
    modules, offsets = names.sites.modules, names.sites.offsets
    for site, level, address in zip(sites, levels, addresses, strict=True):
        entry: Dictionary = {"ip": address}
        if symbol := names.symbols[site]:
            name = names.name(site, level)
            entry["sym"] = {"start": symbol.start, "end": symbol.end, "binding": symbol.binding, "name": name}
            entry["sym_off"] = offsets[site] - symbol.start
        file, line = names.line(site, level)
        if file:
            entry["sym_srcline"] = f"{file.rpartition('/')[2]}:{line or 0}"
        if site != NOWHERE:
            entry["dso"] = dso_name(modules[site])
        yield entry


def copy_callchain(templates: list[Dictionary]) -> list[Dictionary]:
    """Scripts change and keep the entries that they are given, so no two samples may share one."""
    entries = list(map(dict.copy, templates))
    for entry in entries:
        if "sym" in entry:
            entry["sym"] = entry["sym"].copy()
    return entries


class Dictionaries:
    def __init__(self, header: Header, names: Names) -> None:
        self._header = header
        self._places = Places()
        self._callchains = Callchains(names, header.events, _entries)

    def of(self, batch: Batch, stacks: Stacks) -> Iterator[tuple[int, Place | None, Dictionary]]:
        """Yield each sample's event, place and dictionary."""
        events = self._header.events
        faults = list(map(_has_fault_address, events))
        ids, sources = np.where(batch.id, batch.id, -1), data_sources(self._header, batch)
        unsigned = (batch.ip, batch.time, batch.period, batch.addr, ids, sources)
        numbers = zip(
            batch.pid.tolist(),
            batch.tid.tolist(),
            (batch.cpu & 0xFFFFFFFF).tolist(),
            batch.cpumode.tolist(),
            *(column.view(np.uint64).tolist() for column in unsigned),
            strict=True,
        )
        rows = zip(
            batch.event.tolist(),
            batch.comm.tolist(),
            self._places.of_samples(batch),
            self._callchains.of(batch, stacks),
            rare_fields(self._header, batch),
            numbers,
            range(len(batch)),
            strict=True,
        )
        for index, comm, place, callchain, fields, values, row in rows:
            pid, tid, cpu, cpumode, ip, time, period, addr, sample_id, source = values
            made = {
                "ev_name": events[index].name,
                "attr": events[index].attr,
                "sample": {
                    "id": sample_id,
                    "stream_id": _NO_ID,
                    "pid": pid,
                    "tid": tid,
                    "cpu": cpu,
                    "ip": ip,
                    "time": time,
                    "period": period,
                    "phys_addr": 0,
                    "addr": addr,
                    "values": [(0, 0)],
                    "weight": 0,
                    "ins_lat": 0,
                    "transaction": 0,
                    "datasrc": source,
                    "datasrc_decode": data_source.describe(source),
                    "cpumode": cpumode,
                },
                "raw_buf": b"",
                "comm": batch.comms[comm],
                "callchain": copy_callchain(callchain or []),
                "brstack": [],
                "brstacksym": [],
                "iregs": "",
                "uregs": "",
            }
            if place:
                _add_place(made, place)
            if fields:
                self._add_rare_fields(made, fields, batch, row)
            if faults[index]:
                self._add_fault_address(made["sample"], batch.spaces[batch.space[row]])
            yield index, place, made

    def _add_rare_fields(self, made: Dictionary, fields: SampleFields, batch: Batch, row: int) -> None:
        event = self._header.events[batch.writer[row]]
        sample = made["sample"]
        sample.update(
            phys_addr=fields.phys_addr,
            weight=fields.weight,
            ins_lat=fields.instruction_latency,
            transaction=fields.transaction,
        )
        if event.sample_type & Sample.STREAM_ID:
            sample["stream_id"] = fields.stream_id
        if event.read_format & Read.TIME_ENABLED:
            sample["time_enabled"] = fields.time_enabled
        if event.read_format & Read.TIME_RUNNING:
            sample["time_running"] = fields.time_running
        if fields.counters:
            sample["values"] = [(counter.id, counter.value) for counter in fields.counters]
        made["raw_buf"] = fields.raw
        if shows_registers(event):
            made["iregs"] = self._register_text(fields.interrupt_registers)
            made["uregs"] = self._register_text(fields.user_registers)
        if fields.branches:
            self._add_branches(made, fields, batch.spaces[batch.space[row]], batch.kernel)

    def _add_fault_address(self, sample: Dictionary, space: Mappings) -> None:
        sample["addr_correlates_sym"] = True
        [place] = self._places.find(space, [sample["addr"]])
        if place:
            found: Dictionary = {}
            _add_place(found, place)
            sample.update({f"addr_{key}": value for key, value in found.items()})

    def _register_text(self, registers: SampledRegisters) -> str:
        arch = architectures.for_machine(self._header.machine) if registers.by_number else None
        names = dict(enumerate(arch.perf_names.split())) if arch else {}
        return "".join(
            f"{names.get(number, 'unknown'):>5}:{value:#x} " for number, value in registers.by_number
        )

    def _add_branches(self, made: Dictionary, fields: SampleFields, user: Mappings, kernel: Mappings) -> None:
        ends = [address for branch in fields.branches for address in branch[:2]]
        found = zip(self._places.find(kernel, ends), self._places.find(user, ends), strict=True)
        # Old recordings have a kernel mapping that starts at zero.
        places = iter([in_user or in_kernel for in_kernel, in_user in found])
        for branch, source, target in zip(fields.branches, places, places, strict=True):
            made["brstack"].append(
                {
                    "from": branch.source,
                    "to": branch.target,
                    "mispred": bool(branch.mispredicted),
                    "predicted": bool(branch.predicted),
                    "in_tx": bool(branch.in_transaction),
                    "abort": bool(branch.aborted),
                    "cycles": branch.cycles,
                    "from_dsoname": dso_name(source.module) if source else _UNKNOWN,
                    "to_dsoname": dso_name(target.module) if target else _UNKNOWN,
                }
            )
            made["brstacksym"].append(
                {
                    "from": _symbol_text(source),
                    "to": _symbol_text(target),
                    "pred": "P" if branch.predicted else "M" if branch.mispredicted else "-",
                    "in_tx": "X" if branch.in_transaction else "-",
                    "abort": "A" if branch.aborted else "-",
                }
            )


def _has_fault_address(event: Event) -> bool:
    return event.type == SOFTWARE and event.config in _PAGE_FAULTS and bool(event.sample_type & Sample.ADDR)


def _add_place(made: Dictionary, place: Place) -> None:
    module, offset, mapping, symbol = place
    made["dso"], made["dso_bid"] = dso_name(module), module.build_id
    if mapping:
        made["dso_map_start"], made["dso_map_end"], made["map_pgoff"], _ = mapping
    if symbol:
        made["symbol"], made["symoff"] = symbol.name, offset - symbol.start


def _symbol_text(place: Place | None) -> str:
    return (
        f"{place.symbol.name}+{place.offset - place.symbol.start:#x}" if place and place.symbol else _UNKNOWN
    )
