"""Unwinding once more, at the end, the samples that ran through generated code.

Its frames can be left only with the runtime's map, which may lag behind the samples or be written only at
exit. Until then they wait, compressed, in a file that has no name and so cannot outlast us.
"""

from __future__ import annotations

import struct
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, TYPE_CHECKING, cast

import numpy as np

from pyunwind.columnar.arrays import WordArray
from pyunwind.columnar.zstd import zstd_library
from pyunwind.perfdata.constants import MAX_RECORD_SIZE, RECORD_HEADER_SIZE, Record
from pyunwind.perfdata.stored import RECORD_SIZE_AT
from pyunwind.perfdata.writer import Writer

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.header import Header
    from pyunwind.perfdata.inject import Converter
    from pyunwind.walk.stacks import Stacks

MOST_BYTES = 4 << 30
PIECE_BYTES = 1 << 20
_WORD, _SIZE = struct.Struct("=q"), struct.Struct("=H")
_END_OF_ROUND = struct.pack("=IHH", Record.FINISHED_ROUND, 0, RECORD_HEADER_SIZE)
_LOST_COUNT_AT = RECORD_HEADER_SIZE + 8
"""PERF_RECORD_LOST is `u64 id, lost`."""
_OF_PROCESSES = (Record.MMAP, Record.MMAP2, Record.COMM, Record.FORK, Record.EXIT, Record.LOST)


class Postponed:
    """A recording of its own, in perf's pipe format. Each sample ends with its place in the result."""

    def __init__(self, header: Header, folder: str) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._stream: IO[bytes] = zstd_library().ZstdFile(self._file, "w", level=1)
        Writer(header, None, converted=False).begin_pipe(self._stream)
        self.count = 0
        self.is_full = False

    def add(self, batch: Batch, chosen: Flags, places: Ints) -> None:
        """Keep the `chosen` samples, which were written at `places`, and what their processes did."""
        self.is_full |= self._file.tell() > MOST_BYTES
        if self.is_full:
            return
        data, records = memoryview(batch.data), batch.records
        others = records.take(np.isin(records.kind, _OF_PROCESSES))
        parts: list[bytes | memoryview] = []
        for kind, at, size in zip(*(c.tolist() for c in (others.kind, others.at, others.size)), strict=True):
            if kind == Record.LOST:  # It casts doubt on mappings again, but its samples have been counted.
                parts += data[at : at + _LOST_COUNT_AT], bytes(8), data[at + _LOST_COUNT_AT + 8 : at + size]
            else:
                parts.append(data[at : at + size])
        rows = np.flatnonzero(chosen & (batch.stack_size > 0))
        columns = (batch.record_at, batch.stack_at, batch.stack_size, places)
        for at, stack_at, valid, place in dict.fromkeys(
            zip(*(c[rows].tolist() for c in columns), strict=True)
        ):
            # Only the valid part of the dump is kept, with its size before it and after it.
            [size], [dumped] = (
                _SIZE.unpack_from(data, at + RECORD_SIZE_AT),
                _WORD.unpack_from(data, stack_at - 8),
            )
            kept = min(valid + (-valid % 8), dumped - max(size + 8 - MAX_RECORD_SIZE + 7, 0) // 8 * 8)
            parts += (
                data[at : at + RECORD_SIZE_AT],
                _SIZE.pack(size - dumped + kept + 8),
                data[at + RECORD_HEADER_SIZE : stack_at - 8],
                _WORD.pack(kept),
                data[stack_at : stack_at + kept],
                _WORD.pack(min(valid, kept)),
                data[stack_at + dumped + 8 : at + size],
                _WORD.pack(place),
            )
        self.count += len(rows)
        try:
            self._stream.write(b"".join([*parts, _END_OF_ROUND]))
        except OSError:
            self.is_full = True

    def source(self) -> IO[bytes]:
        """Finish writing, and return the recording."""
        with suppress(OSError):
            self._stream.close()
        self._file.seek(0)
        return cast("IO[bytes]", zstd_library().ZstdFile(self._file))

    def close(self) -> None:
        with suppress(OSError), self._file:
            self._stream.close()


def merged(
    result: IO[bytes], span: range, again: Iterable[tuple[Batch, Stacks]], converter: Converter
) -> Iterator[bytes]:
    """Yield the records in a `span` of the result, with the samples that were unwound `again` replaced."""

    def copy(end: int) -> Iterator[bytes]:
        while result.tell() < end:
            yield result.read(min(end - result.tell(), PIECE_BYTES))

    result.seek(span.start)
    for batch, stacks in again:
        records = batch.records
        ends = batch.record_at + WordArray(batch.data, "u2", sys.byteorder)[batch.record_at + RECORD_SIZE_AT]
        places = WordArray(batch.data, "i8", sys.byteorder)[ends - 8]
        batch.records = records._replace(size=records.size - 8 * (records.kind == Record.SAMPLE))
        data, starts = converter.convert(batch, stacks)
        parts: list[bytes | bytearray] = []
        for place, start in sorted(zip(places.tolist(), starts.tolist(), strict=True)):
            if place >= result.tell():
                if place - result.tell() > PIECE_BYTES:
                    yield b"".join(parts)
                    parts.clear()
                    yield from copy(place)
                parts += copy(place)
                result.seek(place + _SIZE.unpack_from(result.read(RECORD_HEADER_SIZE), RECORD_SIZE_AT)[0])
                parts.append(data[start : start + _SIZE.unpack_from(data, start + RECORD_SIZE_AT)[0]])
        yield b"".join(parts)
    yield from copy(span.stop)
