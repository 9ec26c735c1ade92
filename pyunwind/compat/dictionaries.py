"""Samples as the dictionaries that `process_event` takes. What is unknown is an absent key."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.binary.module import NO_LINE, Line
from pyunwind.columnar.arrays import pick
from pyunwind.compat import data_source
from pyunwind.compat.addresses import AddressBook, CodeAddress, dso_name, innermost_lines
from pyunwind.compat.callchains import Callchains, FrameLists, frame_rows
from pyunwind.compat.rare_fields import data_sources, rare_fields, shows_registers
from pyunwind.engine.sample_fields import has_fault_address
from pyunwind.outputs.script.data_addresses import DataAddress, DataNames
from pyunwind.outputs.script.registers import register_text
from pyunwind.perfdata.constants import ReadFormat, SampleType
from pyunwind.perfdata.fields import SampleFields
from pyunwind.walk.sites import UNKNOWN, UNKNOWN_IN_KERNEL

if TYPE_CHECKING:
    from pyunwind.binary.mappings import Mappings
    from pyunwind.binary.module import Symbol
    from pyunwind.columnar.arrays import Ints
    from pyunwind.engine.naming import Names
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.event import Event
    from pyunwind.perfdata.header import Header
    from pyunwind.walk.stacks import Stacks

Dictionary = dict[str, Any]
Spot = tuple[Dictionary, Line]
"""The keys that describe an address, and its source line."""

_NO_ID = (1 << 64) - 1
_NOWHERE: Spot = {}, NO_LINE
_BLANK_SAMPLE: Dictionary = dict.fromkeys(
    (
        *("id", "stream_id", "pid", "tid", "cpu", "ip", "time", "period", "phys_addr", "addr", "values"),
        *("weight", "ins_lat", "transaction", "datasrc", "datasrc_decode", "cpumode"),
    ),
    0,
) | {"stream_id": _NO_ID}
"""In perf's order. Copying it is faster than building a dictionary this large."""


def _entries(
    symbol_keys: Callable[[Symbol, str | None], Dictionary], names: Names, scopes: Ints, addresses: Ints
) -> Iterator[Dictionary]:
    """Make the templates that callchain entries are copied from."""
    files, lines = names.lines(scopes)
    rows = zip(frame_rows(names, scopes, addresses), pick(names.files, files), lines.tolist(), strict=True)
    dso_names = {module: dso_name(module) for module in names.sites.modules}
    for (address, module, offset, symbol, name), file, line in rows:
        entry: Dictionary = {"ip": address}
        if symbol:
            entry["sym"], entry["sym_off"] = symbol_keys(symbol, name), offset - symbol.start
        if file:
            entry["sym_srcline"] = f"{file.rpartition('/')[2]}:{line}"
        if module not in (UNKNOWN, UNKNOWN_IN_KERNEL):
            entry["dso"] = dso_names[module]
        yield entry


def _symbol_keys(symbol: Symbol, name: str | None) -> Dictionary:
    return {"start": symbol.start, "end": symbol.end, "binding": symbol.binding, "name": name}


def copy_callchain(templates: list[Dictionary]) -> list[Dictionary]:
    """Scripts change and keep the entries that they are given, so no two samples may share one."""
    entries = list(map(dict.copy, templates))
    for entry in entries:
        if "sym" in entry:
            entry["sym"] = entry["sym"].copy()
    return entries


def _spots(places: list[CodeAddress]) -> Iterator[Spot]:
    module, _, mapping, _ = places[0]
    shared: Dictionary = {"dso": dso_name(module), "dso_bid": module.build_id}
    if mapping:
        shared["dso_map_start"], shared["dso_map_end"], shared["map_pgoff"], _ = mapping
    for (_, offset, _, symbol), line in zip(places, innermost_lines(places), strict=True):
        yield {**shared, "symbol": symbol.name, "symoff": offset - symbol.start} if symbol else shared, line


@dataclass
class Samples:
    """A batch as plain data, which can come from another process."""

    events: Ints
    signed: Ints
    """This and the next have a row for each field."""
    unsigned: Ints
    comms: list[str]
    spots: list[Spot | None]
    callchains: FrameLists
    extras: dict[int, Dictionary]
    """By row, the keys that few recordings have; those under "sample" are for the inner dictionary."""

    def dictionaries(self, events: list[Event]) -> Iterator[tuple[int, Line, Dictionary]]:
        """Yield each sample's event, source line and dictionary."""
        rows = zip(
            self.events.tolist(),
            zip(*self.signed.tolist(), strict=True),
            zip(*self.unsigned.tolist(), strict=True),
            self.spots,
            self.callchains,
            strict=True,
        )
        for row, (index, signed, unsigned, spot, callchain) in enumerate(rows):
            keys, line = spot or _NOWHERE
            sample = _BLANK_SAMPLE.copy()
            sample["pid"], sample["tid"], sample["cpumode"], comm = signed
            sample["cpu"], sample["ip"], sample["time"], sample["period"], address, number, source = unsigned
            sample["addr"], sample["id"] = address, number
            sample["datasrc"], sample["datasrc_decode"] = source, data_source.describe(source)
            sample["values"] = [(0, 0, 0)]
            made = {
                "ev_name": events[index].name,
                "attr": events[index].attr,
                "sample": sample,
                "raw_buf": b"",
                "comm": self.comms[comm],
                "callchain": copy_callchain(callchain or []),
                "brstack": [],
                "brstacksym": [],
                "iregs": "",
                "uregs": "",
            }
            made.update(keys)
            if extra := self.extras.get(row):
                sample.update(extra.pop("sample"))
                made.update(extra)
            yield index, line, made


class Describer:
    """Makes `Samples` of one recording's batches."""

    def __init__(self, header: Header, names: Names) -> None:
        self._header = header
        self._places, self._data = AddressBook(_spots), DataNames(header)
        self._callchains = Callchains(names, header.events, partial(_entries, cache(_symbol_keys)))

    def samples(self, batch: Batch, stacks: Stacks) -> Samples:
        ids, sources = np.where(batch.id, batch.id, -1), data_sources(self._header, batch)
        unsigned = (batch.cpu & 0xFFFFFFFF, batch.ip, batch.time, batch.period, batch.addr, ids, sources)
        extras: dict[int, Dictionary] = {}
        for row, fields in enumerate(rare_fields(self._header, batch)):
            if fields:
                extras[row] = self._rare_keys(fields, batch, row)
        if any(faulting := list(map(has_fault_address, self._header.events))):
            for row, found in self._data.of(batch, np.flatnonzero(np.take(faulting, batch.event))).items():
                extras.setdefault(row, {"sample": {}})["sample"].update(_fault_keys(found))
        return Samples(
            batch.event,
            np.array([batch.pid, batch.tid, batch.cpumode, batch.comm]),
            np.array(unsigned).view(np.uint64),
            batch.comms,
            self._places.of_samples(batch),
            self._callchains.of(batch, stacks),
            extras,
        )

    def _rare_keys(self, fields: SampleFields, batch: Batch, row: int) -> Dictionary:
        event = self._header.events[batch.writer[row]]
        sample: Dictionary = {
            "phys_addr": fields.phys_addr,
            "weight": fields.weight,
            "ins_lat": fields.instruction_latency,
            "transaction": fields.transaction,
        }
        if event.sample_type & SampleType.STREAM_ID:
            sample["stream_id"] = fields.stream_id
        if event.read_format & ReadFormat.TIME_ENABLED:
            sample["time_enabled"] = fields.time_enabled
        if event.read_format & ReadFormat.TIME_RUNNING:
            sample["time_running"] = fields.time_running
        if fields.counters:
            sample["values"] = list(map(tuple, fields.counters))
        keys = {"sample": sample, "raw_buf": fields.raw}
        if shows_registers(event):
            keys["iregs"] = register_text(self._header, fields.interrupt_registers)
            keys["uregs"] = register_text(self._header, fields.user_registers)
        if fields.branches:
            keys |= self._branch_keys(
                fields, batch.spaces[batch.space[row]], batch.kernel_spaces[batch.kernel_space[row]]
            )
        return keys

    def _branch_keys(self, fields: SampleFields, user: Mappings, kernel: Mappings) -> Dictionary:
        ends = [address for branch in fields.branches for address in branch[:2]]
        found = zip(self._places.find(kernel, ends), self._places.find(user, ends), strict=True)
        # Old recordings have a kernel mapping that starts at zero.
        keys = iter([(in_user or in_kernel or _NOWHERE)[0] for in_kernel, in_user in found])
        branches = list(zip(fields.branches, keys, keys, strict=True))
        return {
            "brstack": [
                {
                    "from": branch.source,
                    "to": branch.target,
                    "mispred": bool(branch.mispredicted),
                    "predicted": bool(branch.predicted),
                    "in_tx": bool(branch.in_transaction),
                    "abort": bool(branch.aborted),
                    "cycles": branch.cycles,
                    "from_dsoname": source.get("dso", UNKNOWN.path),
                    "to_dsoname": target.get("dso", UNKNOWN.path),
                }
                for branch, source, target in branches
            ],
            "brstacksym": [
                {
                    "from": _symbol_text(source),
                    "to": _symbol_text(target),
                    "pred": "P" if branch.predicted else "M" if branch.mispredicted else "-",
                    "in_tx": "X" if branch.in_transaction else "-",
                    "abort": "A" if branch.aborted else "-",
                }
                for branch, source, target in branches
            ],
        }


def _fault_keys(found: DataAddress) -> Dictionary:
    keys: Dictionary = {"addr_correlates_sym": True}
    if found.mapping:
        keys |= {"addr_dso": found.path, "addr_dso_bid": found.build_id}
        keys["addr_dso_map_start"], keys["addr_dso_map_end"], keys["addr_map_pgoff"], _ = found.mapping
    if found.symbol:
        keys |= {"addr_symbol": found.symbol.name, "addr_symoff": found.distance}
    return keys


def _symbol_text(keys: Dictionary) -> str:
    return f"{keys['symbol']}+{keys['symoff']:#x}" if "symbol" in keys else UNKNOWN.path
