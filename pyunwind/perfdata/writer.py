"""Writing a perf.data around converted records."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from pyunwind.perfdata.constants import (
    FILE_HEADER_SIZE,
    MAGIC,
    MAX_RECORD_SIZE,
    PIPE_HEADER_SIZE,
    RECORD_HEADER_SIZE,
    Feature,
    Record,
)
from pyunwind.perfdata.header import Header, build_id_records
from pyunwind.perfdata.inject import converted_attr

_PORTABLE_ATTR_SIZE = 128
"""perf 6.1 refuses longer attrs, even if the rest is zeros."""
_STALE_FEATURES = (Feature.COMPRESSED, Feature.DIR_FORMAT, Feature.AUXTRACE)
"""They describe how the input was stored. perf finds hardware traces without the last one's index."""


class Writer:
    """Writes the header for records from `inject.convert`."""

    def __init__(self, header: Header) -> None:
        self._header = header
        attrs = [converted_attr(event) for event in header.events]
        needed = max(len(attr.rstrip(b"\0")) for attr in attrs)
        self._attr_size = size = min(max(map(len, attrs)), max(needed + -needed % 8, _PORTABLE_ATTR_SIZE))
        self._events = [
            (attr[:4] + self._pack("I", size) + attr.ljust(size, b"\0")[8:size], event)
            for attr, event in zip(attrs, header.events, strict=True)
        ]
        # perf tells the word size of a foreign feature bitmap by the bit of the hostname.
        features = {Feature.HOSTNAME: self._string(""), **header.features, Feature.EVENT_DESC: self._names()}
        self._features = {key: features[key] for key in sorted(features) if key not in _STALE_FEATURES}

    @contextmanager
    def file_mode(self, file: IO[bytes]) -> Iterator[None]:
        """Surround the records that the block writes with a header. The file is empty and can seek."""
        file.write(bytes(FILE_HEADER_SIZE))
        entries = []
        for attr, event in self._events:
            entries.append(attr + self._pack("QQ", file.tell(), 8 * len(event.ids)))
            file.write(self._ids(event.ids))
        attrs_at = file.tell()
        file.writelines(entries)
        data_at = file.tell()
        file.flush()
        yield
        if file.seek(0, os.SEEK_END) == data_at:  # A size of zero would say that the file is unfinished.
            file.write(self._record(Record.FINISHED_ROUND, b""))
        data_size = file.tell() - data_at
        section_at = file.tell() + 16 * len(self._features)
        for section in self._features.values():
            file.write(self._pack("QQ", section_at, len(section)))
            section_at += len(section)
        file.writelines(self._features.values())
        bits = sum(1 << feature for feature in self._features)
        sections = (attrs_at, data_at - attrs_at, data_at, data_size, 0, 0)
        bitmap = (bits >> shift & (1 << 64) - 1 for shift in range(0, Feature.COUNT, 64))
        file.seek(0)
        file.write(MAGIC[self._header.byte_order])
        file.write(self._pack("12Q", FILE_HEADER_SIZE, self._attr_size + 16, *sections, *bitmap))

    @contextmanager
    def pipe_mode(self, file: IO[bytes]) -> Iterator[None]:
        """Send a header ahead of the records that the block writes."""
        file.write(MAGIC[self._header.byte_order] + self._pack("Q", PIPE_HEADER_SIZE))
        file.writelines(self._header_records())
        file.flush()
        yield

    def _header_records(self) -> Iterator[bytes]:
        room, byte_order = MAX_RECORD_SIZE - 3 * RECORD_HEADER_SIZE, self._header.byte_order
        for attr, event in self._events:
            yield self._record(Record.ATTR, attr + self._ids(event.ids[: (room - len(attr)) // 8]))
        for feature, section in self._features.items():
            if feature == Feature.TRACING_DATA:
                section += bytes(-len(section) % 8)
                yield self._record(Record.TRACING_DATA, self._pack("I", len(section))) + section
            elif feature == Feature.BUILD_ID:
                for record in build_id_records(section, self._header.order):
                    yield self._record(
                        Record.BUILD_ID, record[8:room], int.from_bytes(record[4:6], byte_order)
                    )
            # perf tells the versions of the topology apart by their size, which a record's padding changes.
            elif len(section) <= room and (feature != Feature.CPU_TOPOLOGY or len(section) % 8 == 0):
                yield self._record(Record.FEATURE, self._pack("Q", feature) + section)

    def _pack(self, codes: str, *values: int) -> bytes:
        return struct.pack(self._header.order + codes, *values)

    def _ids(self, ids: list[int]) -> bytes:
        return self._pack(f"{len(ids)}q", *ids)

    def _record(self, kind: int, body: bytes, misc: int = 0) -> bytes:
        body += bytes(-len(body) % 8)
        return self._pack("IHH", kind, misc, RECORD_HEADER_SIZE + len(body)) + body

    def _string(self, text: str) -> bytes:
        padded = text.encode() + bytes(8 - len(text.encode()) % 8)
        return self._pack("I", len(padded)) + padded

    def _names(self) -> bytes:
        return self._pack("II", len(self._events), self._attr_size) + b"".join(
            attr + self._pack("I", len(event.ids)) + self._string(event.name) + self._ids(event.ids)
            for attr, event in self._events
        )
