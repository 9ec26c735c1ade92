"""Unwinding once more, at the end, the samples whose stacks a runtime's finished list could change.

Frames of generated code can be left only with that list, which may lag behind the samples or be written only
at exit. Until then they wait, compressed, in a file that has no name and so cannot outlast us.
"""

from __future__ import annotations

import mmap
import os
import struct
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, TYPE_CHECKING, cast

import numpy as np

from pyunwind.binary.jit.layer import Layer
from pyunwind.binary.jit.perf_map import PerfMap
from pyunwind.binary.module import Kind, Module
from pyunwind.columnar.arrays import WordArray, distinct, groups
from pyunwind.columnar.zstd import zstd_library
from pyunwind.errors import Error
from pyunwind.perfdata.batch import Batch
from pyunwind.perfdata.constants import LARGEST_DUMP, RECORD_HEADER_SIZE, Record
from pyunwind.perfdata.stored import RECORD_SIZE_AT
from pyunwind.perfdata.trimming import trimmed
from pyunwind.perfdata.writer import Writer
from pyunwind.remote.procfs import read_maps
from pyunwind.rule import STOPS, Stop
from pyunwind.walk.runtimes import hotspot

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer, Flags, Ints
    from pyunwind.perfdata.header import Header
    from pyunwind.perfdata.inject import Converter
    from pyunwind.walk.sites import Sites
    from pyunwind.walk.stacks import Stacks

MOST_BYTES = 4 << 30
PIECE_BYTES = 1 << 20
MOST_PROCESSES = 16
"""Whose mappings are read for one batch."""
_END_OF_ROUND = struct.pack("=IHH", Record.FINISHED_ROUND, 0, RECORD_HEADER_SIZE)
_LOST_COUNT_AT = RECORD_HEADER_SIZE + 8
"""PERF_RECORD_LOST is `u64 id, lost`."""
_OF_PROCESSES = (Record.MMAP, Record.MMAP2, Record.COMM, Record.FORK, Record.EXIT, Record.LOST)
_STUCK = [STOPS.index(stop) for stop in (Stop.NO_UNWIND_INFO, Stop.BAD_UNWIND_INFO, Stop.BINARY_MISSING)]


class Unsettled:
    """Tells which stacks may yet change."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._may_change = np.zeros(0, np.bool_)
        """For each module."""

    def among(self, batch: Batch, stacks: Stacks, runtime_pids: list[int]) -> Flags:
        if fresh := self._sites.modules[len(self._may_change) :]:
            self._may_change = np.append(self._may_change, list(map(_may_change, fresh)))
        # In a stripped node, even V8's own builtins can be left only with the map.
        unsettled = np.isin(stacks.stop, _STUCK) & np.isin(batch.pid, runtime_pids)
        if self._may_change.any():
            frames = self._may_change.take(self._sites.module.take(stacks.sites)).nonzero()[0]
            unsettled[stacks.bounds.searchsorted(frames, "right") - 1] = True
        return unsettled & (batch.stack_size > 0)


def _may_change(module: Module) -> bool:
    """A frame is left by a growing map only if all the functions that were ever at its address agree.

    Times can then only rule some of them out. But a jitdump is buffered, and the JVM's map is a snapshot.
    """
    if isinstance(module, Layer) and isinstance(module.listing, PerfMap):
        return hotspot.wrote(module.listing)
    return module.kind is Kind.JIT


class Postponed:
    """A recording of its own, in perf's pipe format. Each sample ends with its place in the result."""

    def __init__(self, header: Header, folder: str) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._stream: IO[bytes] = zstd_library().ZstdFile(self._file, "w", level=1)
        Writer(header, None, converted=False).begin_pipe(self._stream)
        self.count = 0
        self.is_full = False
        self._file_starts: dict[int, Ints] = {}
        """Where each process of the latest batch has mapped files."""

    def add(self, batch: Batch, chosen: Flags, sps: Ints, places: Ints) -> None:
        """Keep the `chosen` samples, which were written at `places`, and what their processes did."""
        self.is_full |= self._file.tell() > MOST_BYTES
        if self.is_full:
            return
        records, rows = batch.records, chosen.nonzero()[0]
        is_kept = np.isin(records.kind, _OF_PROCESSES) | np.isin(records.at, batch.record_at.take(rows))
        if not is_kept.any():
            return
        changed = {"records": records.take(is_kept), "stack_size": self._stack_sizes(batch, rows, sps)}
        copy = trimmed(Batch(**vars(batch) | changed), spare=8)
        records, words = copy.records, WordArray(copy.data, "i8", sys.byteorder)
        words[_ends(copy.data, copy.record_at.take(rows)) - 8] = places.take(rows)
        # A loss casts doubt on mappings again, but its samples have been counted.
        words[records.at[records.kind == Record.LOST] + _LOST_COUNT_AT] = 0
        self.count += len(rows)
        try:
            self._stream.write(copy.data)
            self._stream.write(_END_OF_ROUND)
        except OSError:
            self.is_full = True

    def _stack_sizes(self, batch: Batch, rows: Ints, sps: Ints) -> Ints:
        """A dump runs on past the top of a thread's stack. Above that of the JVM's main one lies libjvm."""
        sizes, known, self._file_starts = batch.stack_size.copy(), self._file_starts, {}
        rows = rows[sizes.take(rows) > LARGEST_DUMP // 2]
        for pid, own in sorted(groups(batch.pid.take(rows)), key=lambda one: -len(one[1]))[:MOST_PROCESSES]:
            with suppress(Error):
                known[pid] = distinct(np.array([line.start for line in read_maps(pid)[1] if line.inode[2]]))
            if pid in known and len(starts := known[pid]):
                self._file_starts[pid], own = starts, rows.take(own)
                room = starts.take(starts.searchsorted(sps.take(own)), mode="clip") - sps.take(own)
                sizes[own] = np.where(room > 0, np.minimum(room, sizes.take(own)), sizes.take(own))
        return sizes

    def source(self) -> IO[bytes]:
        """Finish writing, and return the recording."""
        with suppress(OSError):
            self._stream.close()
        self._file.seek(0)
        return cast("IO[bytes]", zstd_library().ZstdFile(self._file))

    def close(self) -> None:
        with suppress(OSError), self._file:
            self._stream.close()


def _ends(data: Buffer, records_at: Ints) -> Ints:
    return records_at + WordArray(data, "u2", sys.byteorder)[records_at + RECORD_SIZE_AT]


def merged(
    result: IO[bytes], span: range, again: Iterable[tuple[Batch, Stacks]], converter: Converter
) -> Iterator[bytes | bytearray]:
    """Yield the records in a `span` of the result, with the samples that were unwound `again` replaced."""
    old, done = mmap.mmap(result.fileno(), 0, access=mmap.ACCESS_READ), span.start

    def copy(start: int, end: int) -> Iterator[bytes]:
        for at in range(start, end, PIECE_BYTES):
            yield os.pread(result.fileno(), min(end - at, PIECE_BYTES), at)

    for batch, stacks in again:
        records = batch.records
        places = WordArray(batch.data, "i8", sys.byteorder)[_ends(batch.data, batch.record_at) - 8]
        batch.records = records._replace(size=records.size - 8 * (records.kind == Record.SAMPLE))
        data, starts = converter.convert(batch, stacks)
        columns = np.array([places, _ends(old, places), starts, _ends(data, starts)])
        old.madvise(mmap.MADV_DONTNEED)
        for place, place_end, start, end in zip(*columns[:, places.argsort()].tolist(), strict=True):
            if place > done:
                yield from copy(done, place)
            if place >= done:
                yield data[start:end]
                done = place_end
    yield from copy(done, span.stop)
