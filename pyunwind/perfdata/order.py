"""Putting records in time order, a batch at a time.

perf drains one buffer per CPU in turn, and marks the end of each such round. Once a round has ended,
nothing can follow that is older than the newest record of the round before it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from time import monotonic
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.perfdata.constants import Flag, Record
from pyunwind.perfdata.records import Damage, EventIndex, Records

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.perfdata.layout import Words
    from pyunwind.perfdata.windows import Once, Window

BATCH_BYTES = 144 << 20
"""A pass over a batch costs the same few NumPy calls at any size, but all its pages are resident."""
BATCH_RECORDS = 1 << 16
LIVE_SECONDS = 0.25
"""A pipe that fills slowly is passed on in smaller batches."""
_FOREVER = (1 << 63) - 1


class _Rounds:
    def __init__(self) -> None:
        self.settled = -1
        """No record up to this time is still to come."""
        self._newest = self._newest_at_mark = 0

    def add(self, records: Records) -> None:
        newest = np.maximum(np.maximum.accumulate(records.time), self._newest)
        for time in newest[records.kind == Record.FINISHED_ROUND][-2:].tolist():
            self.settled, self._newest_at_mark = self._newest_at_mark, time
        self._newest = int(newest.max(initial=self._newest))


def in_time_order(
    window: Window,
    words: Words,
    index: EventIndex,
    report: Callable[[str], None],
    once: Once,
    *,
    live: bool,
    halved: bool,
) -> Iterator[tuple[Records, Records]]:
    """Yield each batch of records, along with all those in the window: it and the ones still waiting."""
    # A deferred callchain comes when its thread next leaves the kernel, any number of rounds later.
    use_rounds = not any(event.has(Flag.DEFER_CALLCHAIN) for event in index.events)
    rounds, finished, batch_bytes = _Rounds(), False, window.batch_bytes(BATCH_BYTES >> halved)
    waiting: list[Records] = []
    while not finished:
        fresh, damage = window.share(once, lambda: _read_on(window, words, index, batch_bytes, live))
        finished, settled = window.finished or bool(damage), rounds.settled
        if damage:
            report(damage)
        if use_rounds:
            rounds.add(fresh)
        waiting.append(fresh)
        all_due = finished or (use_rounds and not index.timed)
        if not (all_due or window.crowded or rounds.settled > settled):
            window.release(fresh)
            continue
        held = Records.join(waiting)
        by_time = np.argsort(held.time, kind="stable")
        due = int(np.searchsorted(held.time[by_time], _FOREVER if all_due else rounds.settled, "right"))
        if window.crowded:
            sizes = np.cumsum(held.size[by_time])
            due = max(due, int(np.searchsorted(sizes, sizes[-1] // 2)) + 1, len(sizes) // 2)
        if held.size.sum() > batch_bytes * 3 // 2:  # Rounds are long, so other batches come first.
            window.release(fresh)
        for rows in _split(held, by_time[:due], batch_bytes):
            batch = held.take(rows)
            yield batch, held
            window.release(batch)
        waiting = [window.keep(held.take(np.sort(by_time[due:])))]


def _read_on(
    window: Window, words: Words, index: EventIndex, batch_bytes: int, live: bool
) -> tuple[Records, str | None]:
    """Return about a batch of records, and the damage that they end at, if any."""
    found: list[int] = []
    size, deadline = 0, monotonic() + LIVE_SECONDS
    try:
        while size < batch_bytes and len(found) < BATCH_RECORDS and not (window.finished or window.crowded):
            size += window.advance(found)
            if live and monotonic() > deadline:
                break
    except Damage as damage:
        return index.describe(words, found), str(damage)
    return index.describe(words, found), None


def _split(records: Records, rows: Ints, batch_bytes: int) -> list[Ints]:
    """Cut into equal parts of about a batch each."""
    parts = round(max(int(records.size[rows].sum()) / batch_bytes, len(rows) / BATCH_RECORDS, 1))
    return np.array_split(rows, min(parts, len(rows))) if len(rows) else []
