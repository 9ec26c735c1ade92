"""A merge sort on disk, for a stream whose rounds are too long to wait in memory.

A round holds every CPU's ring, so with `perf record -m 256M` it takes gigabytes.
"""

from __future__ import annotations

import heapq
import mmap
import pickle
import tempfile
import weakref
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import row_bounds
from pyunwind.columnar.zstd import zstd_library
from pyunwind.perfdata.constants import LATEST_TIME
from pyunwind.perfdata.hopping import Damage
from pyunwind.perfdata.layout import Words
from pyunwind.perfdata.spool import blaming_the_folder
from pyunwind.perfdata.streams import MAX_STREAMED_PAYLOAD

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer, Ints, Objects
    from pyunwind.perfdata.records import EventIndex, Records
    from pyunwind.perfdata.rounds import Rounds
    from pyunwind.perfdata.streams import RecordSource, Writable

RUN_BYTES = 16 << 20
"""Records are sorted and stored so many at a time."""
BLOCK_BYTES = 1 << 16
"""They come back in blocks. Memory holds at most one of each run that overlaps the present in time."""
BLOCKS_PER_MERGE = 64
FILE_BYTES = 256 << 20
"""A temporary file takes no more after this, so that it can go once its blocks have been read."""


class _Copies(NamedTuple):
    """Columns with an item per record."""

    time: Ints
    serial: Ints
    """Records of one time stay in the order that they came in."""
    data: Objects

    def take(self, rows: Ints | slice) -> _Copies:
        return _Copies(self.time[rows], self.serial[rows], self.data[rows])


class _BlockFile:
    """Stack dumps shrink many times over, which matters where temporary files are in memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._compressor = zstd_library().ZstdCompressor(level=1)
        self.size = 0

    def add(self, copies: _Copies) -> tuple[int, int]:
        """Return the block's position and size."""
        plain = pickle.dumps((copies.time, copies.serial, copies.data.tolist()))
        at = self._file.seek(self.size)
        self.size += self._file.write(self._compressor.compress(plain, self._compressor.FLUSH_FRAME))
        return at, self.size - at

    def read(self, at: int, size: int) -> _Copies:
        self._file.seek(at)
        time, serial, data = pickle.loads(zstd_library().decompress(self._file.read(size)))
        return _Copies(time, serial, np.array(data, object))


class SortedStream:
    """Passes on the records of another stream in time order."""

    def __init__(self, source: RecordSource, index: EventIndex, rounds: Rounds) -> None:
        self._source, self._index, self._rounds = source, index, rounds
        self._incoming = mmap.mmap(-1, 2 * RUN_BYTES + MAX_STREAMED_PAYLOAD, mmap.MAP_PRIVATE)
        self._file: _BlockFile | None = None
        self._blocks: list[tuple[int, int, _BlockFile, int, int]] = []
        """A heap of the stored blocks: the first record's time and serial, and where the block is."""
        self._loaded = _Copies(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, object))
        """In order. The first `_ready` of them come before all records that are stored or still unread."""
        self._ready = self._count = 0
        self._damage: Damage | None = None
        self.position, self.finished = source.position, False

    def store(self, data: Buffer, records: Records) -> None:
        """Take in records, which are listed as they came."""
        order = records.time.argsort(kind="stable")
        bounds = row_bounds(records.size[order])[:-1]
        starts = np.flatnonzero(np.diff(bounds // BLOCK_BYTES, prepend=-1))
        with blaming_the_folder():
            if not self._file or self._file.size > FILE_BYTES:
                self._file = _BlockFile()
            for rows in np.split(order, starts)[1:]:
                at, time, serial = records.at[rows], records.time[rows], self._count + rows
                parts = map(slice, at.tolist(), (at + records.size[rows]).tolist())
                place = self._file.add(
                    _Copies(time, serial, np.array([data[part] for part in parts], object))
                )
                heapq.heappush(self._blocks, (time.item(0), serial.item(0), self._file, *place))
        self._count += len(order)

    def advance(self, window: Writable, at: int, step: int, found: list[int]) -> int:
        while not self._ready and not self.finished:
            self._merge()
            if not self._ready and not self._is_read and not self._has_settled_block:
                self._read_run()
            elif not self._ready and not self._blocks:
                self.finished = True
        if self.finished and self._damage:
            raise self._damage
        goal, count = at + step, 0
        for record in self._loaded.data[: self._ready]:
            window[at : at + len(record)] = record
            found.append(at)
            at, count = at + len(record), count + 1
            if at >= goal:
                break
        self._loaded, self._ready = self._loaded.take(slice(count, None)), self._ready - count
        return at

    @property
    def _is_read(self) -> bool:
        return self._source.finished or self._damage is not None

    @property
    def _settled(self) -> int:
        return LATEST_TIME if self._is_read else self._rounds.settled

    @property
    def _has_settled_block(self) -> bool:
        return bool(self._blocks) and self._blocks[0][0] <= self._settled

    def _merge(self) -> None:
        parts = [self._loaded]
        while self._has_settled_block and len(parts) <= BLOCKS_PER_MERGE:
            _, _, file, *place = heapq.heappop(self._blocks)
            parts.append(file.read(*place))
        loaded = _Copies(*map(np.concatenate, zip(*parts, strict=True)))
        self._loaded = loaded = loaded.take(np.lexsort((loaded.serial, loaded.time)))
        ready = loaded.time <= self._settled
        if self._blocks:
            time, serial = self._blocks[0][:2]
            ready &= (loaded.time < time) | ((loaded.time == time) & (loaded.serial < serial))
        self._ready = int(ready.sum())

    def _read_run(self) -> None:
        found: list[int] = []
        end = 0
        try:
            while end < RUN_BYTES and not self._source.finished:
                end = self._source.advance(self._incoming, end, RUN_BYTES // 16, found)
        except Damage as damage:
            self._damage = damage
        records = self._index.describe(Words(self._incoming, self._index.events[0].byte_order), found)
        self._rounds.add(records)
        self.store(self._incoming, records)
        self.position = self._source.position
