"""simpleperf's own records. They hold what perf keeps in its header, so they are read before all others."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.perfdata.constants import RECORD_HEADER_SIZE, Flag, Record
from pyunwind.perfdata.header import MAX_HEADER_BYTES

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer
    from pyunwind.perfdata.header import Header
    from pyunwind.perfdata.records import Records

# From record.h. The others repeat what the samples have, for debugging.
KERNEL_SYMBOL, SPLIT, SPLIT_END, EVENT_ID, TRACING_DATA = 0x8001, 0x8004, 0x8005, 0x8006, 0x8009


class OwnRecords:
    """Completes a header."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._pieces = bytearray()
        """Of a record that is too large for the size in a header."""
        self.kallsyms = b""

    def read(self, data: Buffer, records: Records) -> None:
        own = records.take(np.isin(records.kind, (KERNEL_SYMBOL, SPLIT, SPLIT_END, EVENT_ID, TRACING_DATA)))
        for at, size, kind in zip(own.at.tolist(), own.size.tolist(), own.kind.tolist(), strict=True):
            body = bytes(data[at + RECORD_HEADER_SIZE : at + size])
            if kind == SPLIT and len(self._pieces) < MAX_HEADER_BYTES:
                self._pieces += body
            elif kind == SPLIT_END:
                whole, self._pieces = bytes(self._pieces), bytearray()
                self._take(int.from_bytes(whole[:4], self._header.byte_order), whole[RECORD_HEADER_SIZE:])
            else:
                self._take(kind, body)

    def _take(self, kind: int, body: bytes) -> None:
        header = self._header
        sized = body[4 : 4 + int.from_bytes(body[:4], header.byte_order)]
        if kind == KERNEL_SYMBOL:
            self.kallsyms = sized
        elif kind in (TRACING_DATA, Record.TRACING_DATA):
            header.add_tracing_data(sized)
        elif kind == EVENT_ID:  # For a CPU or a thread that came later: a count, then pairs.
            pairs = body[8 : 8 + 16 * min(int.from_bytes(body[:8], header.byte_order), (len(body) - 8) // 16)]
            for event, key in struct.iter_unpack(header.order + "Qq", pairs):
                if event < len(header.events):
                    header.events[event].ids.append(key)


def name_events(header: Header) -> None:
    """Give the events simpleperf's names, from lines such as "cpu-cycles,0,0": name, type and config."""
    lines = (line.partition(",") for line in header.meta_info.get("event_type_info", "").splitlines())
    names = {numbers: name for name, _, numbers in lines}
    for event in header.events:
        if name := names.get(f"{event.type},{event.config}"):
            in_user, in_kernel = not event.has(Flag.EXCLUDE_USER), not event.has(Flag.EXCLUDE_KERNEL)
            is_restricted = in_user != in_kernel and ":" not in name
            event.name = name + (":u" if in_user else ":k") * is_restricted
