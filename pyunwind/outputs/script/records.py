"""The lines of `perf script --show-*-events`."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from pyunwind.engine.side_records import MMAPS, SWITCHES, SideRecord
from pyunwind.perfdata.constants import MAP_SHARED, Misc, Record

if TYPE_CHECKING:
    from collections.abc import Collection

SHOWN = {
    "task": (Record.COMM, Record.FORK, Record.EXIT),
    "mmap": MMAPS,
    "lost": (Record.LOST,),
    "switch": SWITCHES,
}


def kinds_shown(groups: Collection[str]) -> set[int]:
    return {kind for group in groups for kind in SHOWN[group]}


class ThreadNames:
    """What the threads that cause records are called. Batches say so only of sampled threads."""

    def __init__(self) -> None:
        self._names = {0: "swapper"}

    def follow(self, record: SideRecord) -> str:
        if record.kind == Record.COMM:
            self._names[record.fields[1]] = record.name
        elif record.kind == Record.FORK and record.fields[3] in self._names:
            self._names[record.fields[2]] = self._names[record.fields[3]]
        # perf names the thread that the record is about.
        position = {Record.COMM: 1, Record.FORK: 2, Record.EXIT: 2, Record.MMAP: 1, Record.MMAP2: 1}
        tid = record.fields[position[record.kind]] if record.kind in position else record.tid
        return self._names.get(tid, f":{tid}")


def record_text(record: SideRecord, order: str) -> str:
    kind, misc, fields = record.kind, record.misc, record.fields
    if kind == Record.COMM:
        return f"PERF_RECORD_COMM{' exec' * record.is_exec}: {record.name}:{fields[0]}/{fields[1]}"
    if kind in (Record.FORK, Record.EXIT):
        pid, parent_pid, tid, parent_tid = fields
        name = "FORK" if kind == Record.FORK else "EXIT"
        return f"PERF_RECORD_{name}({pid}:{tid}):({parent_pid}:{parent_tid})"
    if kind == Record.LOST:
        return f"PERF_RECORD_LOST lost {fields[1]}"
    if kind in MMAPS:
        return _mmap_text(record, order)
    is_out = misc & Misc.SWITCH_OUT
    way = "IN" if not is_out else "OUT preempt" if misc & Misc.SWITCH_OUT_PREEMPT else "OUT"
    if kind == Record.SWITCH:
        return f"PERF_RECORD_SWITCH {way:11}"
    other = f"{'next' if is_out else 'prev'} pid/tid: {fields[0]:5}/{fields[1]:<5}"
    return f"PERF_RECORD_SWITCH_CPU_WIDE {way:11}  {other}"


def _mmap_text(record: SideRecord, order: str) -> str:
    pid, tid, *numbers = record.fields[:5]
    start, size, offset = (hex(number) if number else "0" for number in numbers)
    place = f"{pid}/{tid}: [{start}({size}) @ {offset}"
    if record.kind == Record.MMAP:
        return f"PERF_RECORD_MMAP {place}]: {'r' if record.misc & Misc.MMAP_DATA else 'x'} {record.name}"
    file, protection, flags = record.fields[5:]
    if record.misc & Misc.MMAP_BUILD_ID:
        identity = f"<{file[4 : 4 + file[0]].hex()}>"
    else:
        identity = "{:02x}:{:02x} {} {}".format(*struct.unpack(order + "IIQQ", file))
    access = "".join(letter if (protection >> bit) & 1 else "-" for bit, letter in enumerate("rwx"))
    return (
        f"PERF_RECORD_MMAP2 {place} {identity}]: {access}{'s' if flags & MAP_SHARED else 'p'} {record.name}"
    )
