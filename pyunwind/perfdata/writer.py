"""Writing a perf.data around converted records."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from pyunwind.columnar.arrays import ADDRESS_MASK
from pyunwind.perfdata.constants import (
    FILE_HEADER_SIZE,
    MAGIC,
    MAX_RECORD_SIZE,
    PIPE_HEADER_SIZE,
    RECORD_HEADER_SIZE,
    Feature,
    Misc,
    Record,
)
from pyunwind.perfdata.header import Header, build_id_records
from pyunwind.perfdata.inject import converted_attr
from pyunwind.perfdata.stored import Legend

_PORTABLE_ATTR_SIZE = 128
"""perf 6.1 refuses longer attrs, even if the rest is zeros."""
_STALE_FEATURES = (Feature.COMPRESSED, Feature.DIR_FORMAT, Feature.AUXTRACE)
"""They describe how the input was stored. perf finds hardware traces without the last one's index."""
_END_OF_FEATURES = 32
"""perf 6's HEADER_LAST_FEATURE. An empty feature of this number ends a pipe's header, and perf 6 gives up at
a higher one. perf 7 takes it for the end too, if it has seen none that is higher."""
BUILD_ID_SIZE = 20


class Writer:
    """Writes the header for the records of an `inject.Converter`, or unless `converted`, as they were."""

    def __init__(self, header: Header, legend: Legend | None, *, converted: bool = True) -> None:
        self._header = header
        self._legend = self._record(Record.EVENT_TYPE, legend.body()) if legend else b""
        self._attrs_at = self._data_at = 0
        self.data_end = 0
        """Where the next record of a file will go."""
        attrs = [converted_attr(event) if converted else event.attr for event in header.events]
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
        self.begin(file)
        yield
        self._seal(file, file.seek(0, os.SEEK_END))

    def begin(self, file: IO[bytes]) -> None:
        """Write all that lies before the first converted record, to a file that is empty and can seek."""
        file.write(bytes(FILE_HEADER_SIZE))
        entries = []
        for attr, event in self._events:
            entries.append(attr + self._pack("QQ", file.tell(), 8 * len(event.ids)))
            file.write(self._ids(event.ids))
        self._attrs_at = file.tell()
        file.writelines(entries)
        self._data_at = file.tell()
        # A data section of size zero would say that the file is unfinished.
        file.write(self._legend or self._record(Record.FINISHED_ROUND, b""))
        self.data_end = file.tell()
        file.flush()

    def append(self, file: IO[bytes], records: bytes | bytearray) -> None:
        """Add records after `begin`. The file is a valid recording whenever the process may be killed."""
        self._write_header(file, features=())  # The new records take the place of their table.
        file.seek(self.data_end)
        file.write(records)
        self._seal(file, file.tell())

    def set_build_ids(self, files: Iterable[tuple[str, str, bool]]) -> None:
        """Describe files, each by its path, its build id and whether it is the kernel's."""
        table = []
        for path, build_id, in_kernel in files:
            known, name = bytes.fromhex(build_id)[:BUILD_ID_SIZE], path.encode()
            # struct perf_record_header_build_id. A pid of -1 stands for the host.
            body = self._pack(f"i{BUILD_ID_SIZE}sB3x", -1, known, len(known)) + name + b"\0"
            table.append(
                self._record(0, body, Misc.BUILD_ID_SIZE | (Misc.KERNEL if in_kernel else Misc.USER))
            )
        if table:
            self._features[Feature.BUILD_ID] = b"".join(table)

    def set_sample_times(self, first: int, last: int) -> None:
        self._features[Feature.SAMPLE_TIME] = self._pack("QQ", first, last)

    def _seal(self, file: IO[bytes], data_end: int) -> None:
        self.data_end = data_end
        sections = [self._features[feature] for feature in sorted(self._features)]
        section_at = data_end + 16 * len(sections)
        for section in sections:
            file.write(self._pack("QQ", section_at, len(section)))
            section_at += len(section)
        file.writelines(sections)
        self._write_header(file, self._features)

    def _write_header(self, file: IO[bytes], features: Iterable[int]) -> None:
        """struct perf_file_header."""
        bits = sum(1 << feature for feature in features)
        bitmap = ((bits >> shift) & ADDRESS_MASK for shift in range(0, Feature.COUNT, 64))
        attrs = self._attrs_at, self._data_at - self._attrs_at
        data = self._data_at, self.data_end - self._data_at
        file.seek(0)
        file.write(MAGIC[self._header.byte_order])
        file.write(self._pack("12Q", FILE_HEADER_SIZE, self._attr_size + 16, *attrs, *data, 0, 0, *bitmap))
        file.flush()

    def begin_pipe(self, file: IO[bytes]) -> None:
        """Send all that comes before the records, in perf's pipe format."""
        file.write(MAGIC[self._header.byte_order] + self._pack("Q", PIPE_HEADER_SIZE))
        file.writelines(self._header_records())
        file.flush()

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
            elif feature == Feature.CPU_TOPOLOGY and len(section) % 8:
                continue
            elif len(section) <= room and feature < _END_OF_FEATURES:
                yield self._record(Record.FEATURE, self._pack("Q", feature) + section)
        yield self._record(Record.FEATURE, self._pack("Q", _END_OF_FEATURES))
        yield self._legend

    def _pack(self, codes: str, *values: int | bytes) -> bytes:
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
