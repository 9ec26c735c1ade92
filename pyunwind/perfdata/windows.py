"""The two places where records lie while they are used: a mapped file, or a buffer that streams refill."""

from __future__ import annotations

import mmap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from pyunwind.columnar.arrays import row_bounds
from pyunwind.errors import FormatError
from pyunwind.perfdata.layout import Words
from pyunwind.perfdata.records import Damage, EventIndex, Records, hop

if TYPE_CHECKING:
    from pyunwind.perfdata.rounds import Rounds
    from pyunwind.perfdata.streams import RecordSource

T = TypeVar("T")
Once = Callable[[Callable[[], Any]], Any]
"""Returns a step's result, which may be that of the same step in another process."""

STEP_BYTES = 1 << 20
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

    def advance(self, found: list[int]) -> int:
        """Add the positions of some more records to `found`. Return their size, or raise `Damage`."""

    def batch_bytes(self, most: int) -> int:
        """Return how much to read for each batch."""

    def share(self, once: Once, read: Callable[[], T]) -> T:
        """Call `read`, which advances the window, unless another process's result can do as well."""

    def release(self, records: Records) -> None:
        """Note that these records will not be looked at soon."""

    def keep(self, records: Records) -> Records:
        """Forget all other records, and return where these now lie. They are in the order of reading."""

    def sort_from_now_on(self, waiting: Records, rounds: Rounds) -> None:
        """Take back the records that crowd it. They will come again among the rest, all in time order."""


class FileWindow:
    """Records stay where they are, and only their pages come and go."""

    crowded = merges_rings = False

    def __init__(self, data: mmap.mmap, start: int, end: int, order: str) -> None:
        self.data, self.position, self._end, self._order = data, start, end, order
        self.finished = False

    def advance(self, found: list[int]) -> int:
        start = self.position
        self.position, _ = hop(self.data, start, start + STEP_BYTES, self._end, self._order, found)
        self.finished = self.position == self._end
        if self.position == start and not self.finished:
            raise Damage("cut short or damaged")
        return self.position - start

    def batch_bytes(self, most: int) -> int:
        # An even number of equal batches keeps two workers busy to the end.
        size = self._end - self.position
        return most if size < most // 2 else size // (2 * (size // (2 * most) + 1)) + 1

    def share(self, once: Once, read: Callable[[], T]) -> T:
        if self.data.size() < self._end:  # Touching a page that is gone would raise SIGBUS.
            raise FormatError("truncated by another process since it was opened")
        result: T
        result, self.position, self.finished = once(lambda: (read(), self.position, self.finished))
        return result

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

    def __init__(self, streams: list[RecordSource], index: EventIndex, report: Callable[[str], None]) -> None:
        self.data = mmap.mmap(-1, WINDOW_BYTES, mmap.MAP_PRIVATE)
        self._words = Words(self.data, index.events[0].byte_order)
        self._index, self._report = index, report
        self._streams = dict.fromkeys(streams, 0)
        """With the time that each has reached."""
        self._step = max(STEP_BYTES // len(streams), STEP_BYTES // 16)
        self.merges_rings = len(streams) > 1
        self._used = self._count = 0
        self.position = 0
        self.finished = self.crowded = False

    def advance(self, found: list[int]) -> int:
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

    def share(self, once: Once, read: Callable[[], T]) -> T:
        return read()  # The records must be in this process's buffer.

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
