"""The two places where records lie while they are used: a mapped file, or a buffer that streams refill."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, Protocol

import numpy as np

from pyunwind.columnar.arrays import row_bounds
from pyunwind.errors import FormatError
from pyunwind.perfdata.hopping import STEP_BYTES, Damage, hop
from pyunwind.perfdata.layout import Words
from pyunwind.perfdata.records import EventIndex, Records
from pyunwind.perfdata.scout import HEAD_BYTES, Scouted

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.perfdata.header import Header
    from pyunwind.perfdata.rounds import Rounds
    from pyunwind.perfdata.streams import RecordSource

LIVE_SECONDS, MOST_LIVE_SECONDS = 0.25, 1.0
"""A pipe that fills slowly is passed on in smaller batches: soon at first, then less often."""
WINDOW_BYTES = 192 << 20
"""A stream's records wait here for their turn; past three quarters of it, it is crowded."""
WINDOW_RECORDS = 1 << 20
"""Likewise past this many."""


class Window(Protocol):
    data: mmap.mmap
    position: int
    """How much of the input has been read."""
    finished: bool
    crowded: bool
    """Whether records must go before more can be read."""
    merges_rings: bool
    """Whether it reads a file per ring buffer, each of which is in order, and keeps them abreast."""

    def read(self, size: int, most: int) -> tuple[Records, str | None]:
        """Return about `size` bytes or at `most` so many further records, and any damage that follows."""

    def batch_bytes(self, most: int) -> int:
        """Return how much to read for each batch."""

    def release(self, records: Records) -> None:
        """Note that these records will not be looked at soon."""

    def keep(self, records: Records) -> Records:
        """Forget all other records, and return where these now lie. They are in the order of reading."""

    def sort_from_now_on(self, waiting: Records, rounds: Rounds) -> None:
        """Take back the records that crowd it. They will come again among the rest, all in time order."""


class FileWindow:
    """Records stay where they are, and only their pages come and go."""

    crowded = merges_rings = False

    def __init__(self, data: mmap.mmap, header: Header, index: EventIndex, findings: Scouted | None) -> None:
        self.data, self.position, self._end = data, header.data_start, header.data_end
        self._order, self._words, self._index = header.order, Words(data, header.byte_order), index
        self._findings = findings
        self._count = 0
        """Of the records read so far."""
        self.finished = False

    def read(self, size: int, most: int) -> tuple[Records, str | None]:
        """Workers must agree on the batches, so these are the same with a scout's help as without."""
        if self.data.size() < self._end:  # Touching a page that is gone would raise SIGBUS.
            raise FormatError("truncated by another process since it was opened")
        until, damage = min(self.position + size, self._end), None
        bounds, heads = self._scouted(until, most)
        if not heads:
            bounds, damage = self._hopped(until, most)
        self._count += len(bounds) - 1
        self.position = bounds.item(-1)
        self.finished = self.position == self._end
        return self._index.describe(self._words, bounds[:-1], heads), damage

    def _scouted(self, until: int, most: int) -> tuple[Ints, bytes]:
        """Return the bounds of the records that start before `until`, and their heads if all are known."""
        if not self._findings:
            return np.zeros(0, np.int64), b""
        listed = os.pread(self._findings.starts, 8 * (most + 1), 8 * self._count)
        starts = np.frombuffer(listed, np.int64, len(listed) // 8)
        count = min(int(starts.searchsorted(until)), most)
        if count == len(starts) or starts[0] != self.position:
            return starts, b""
        return starts[: count + 1], os.pread(
            self._findings.heads, HEAD_BYTES * count, HEAD_BYTES * self._count
        )

    def _hopped(self, until: int, most: int) -> tuple[Ints, str | None]:
        found: list[int] = []
        at, damage = self.position, None
        try:
            while at < until and len(found) < most:
                start = at
                at, _ = hop(self.data, start, min(start + STEP_BYTES, until), self._end, self._order, found)
                if at == start:
                    raise Damage("cut short or damaged")
        except Damage as error:
            damage = str(error)
        bounds = np.array([*found, at][: most + 1], np.int64)
        return bounds, damage if len(found) <= most else None

    def batch_bytes(self, most: int) -> int:
        # An even number of equal batches keeps two workers busy to the end.
        size = self._end - self.position
        return most if size < most // 2 else size // (2 * (size // (2 * most) + 1)) + 1

    def release(self, records: Records) -> None:
        if len(records.at):
            start = int(records.at.min()) // mmap.PAGESIZE * mmap.PAGESIZE
            self.data.madvise(mmap.MADV_DONTNEED, start, int((records.at + records.size).max()) - start)

    def keep(self, records: Records) -> Records:
        return records

    def sort_from_now_on(self, waiting: Records, rounds: Rounds) -> None:
        raise AssertionError("a file is never crowded")


class StreamWindow:
    """Takes records from one stream, or from whichever of several is furthest behind in time."""

    def __init__(
        self, streams: list[RecordSource], index: EventIndex, report: Callable[[str], None], *, live: bool
    ) -> None:
        self.data = mmap.mmap(-1, WINDOW_BYTES, mmap.MAP_PRIVATE)
        self._words = Words(self.data, index.events[0].byte_order)
        self._index, self._report = index, report
        self._patience = LIVE_SECONDS if live else 0
        self._streams = dict.fromkeys(streams, 0)
        """With the time that each has reached."""
        self._step = max(STEP_BYTES // len(streams), STEP_BYTES // 16)
        self.merges_rings = len(streams) > 1
        self._used = self._count = 0
        self.position = 0
        self.finished = self.crowded = False

    def read(self, size: int, most: int) -> tuple[Records, str | None]:
        found: list[int] = []
        deadline = monotonic() + self._patience
        self._patience = min(self._patience * 1.25, MOST_LIVE_SECONDS)
        while size > 0 and len(found) < most and not (self.finished or self.crowded):
            size -= self._advance(found)
            if self._patience and monotonic() > deadline:
                break
        return self._index.describe(self._words, found), None

    def _advance(self, found: list[int]) -> int:
        stream = min(self._streams, key=self._streams.__getitem__)
        start, position, known = self._used, stream.position, len(found)
        try:
            self._used = stream.advance(self.data, start, self._step, found)
        except Damage as damage:  # The other streams go on.
            self._report(str(damage))
            stream.finished = True
            last = self._index.describe(self._words, found[known:][-1:])
            self._used = int((last.at + last.size).max(initial=start))
        self.position += stream.position - position
        self._count += len(found) - known
        self.crowded = self._used > WINDOW_BYTES * 3 // 4 or self._count > WINDOW_RECORDS
        if stream.finished:
            del self._streams[stream]
            self.finished = not self._streams
        elif len(self._streams) > 1:
            times = self._index.describe(self._words, found[known:][-4:]).time
            self._streams[stream] = int(times.max(initial=self._streams[stream]))
        return self._used - start

    def batch_bytes(self, most: int) -> int:
        return min(most, WINDOW_BYTES * 3 // 8)

    def release(self, records: Records) -> None:
        pass

    def keep(self, records: Records) -> Records:
        bounds = row_bounds(records.size)
        shift = records.at - bounds[:-1]
        firsts = np.flatnonzero(np.diff(shift, prepend=-1))  # Neighbours move together.
        edges = [*bounds[firsts].tolist(), int(bounds[-1])]
        for start, end, distance in zip(edges, edges[1:], shift[firsts].tolist(), strict=False):
            self.data.move(start, start + distance, end - start)
        self._used, self._count, self.crowded = edges[-1], len(shift), False
        return records._replace(at=bounds[:-1])

    def sort_from_now_on(self, waiting: Records, rounds: Rounds) -> None:
        from pyunwind.perfdata.sorting import SortedStream

        [source] = self._streams
        stream = SortedStream(source, self._index, rounds)
        stream.store(self.data, waiting)
        self._streams = {stream: 0}
