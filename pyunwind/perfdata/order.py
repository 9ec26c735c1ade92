"""Putting records in time order, a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.perfdata.constants import Flag
from pyunwind.perfdata.records import EventIndex, Records

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.perfdata.rounds import Rounds
    from pyunwind.perfdata.windows import Window

BATCH_BYTES = 144 << 20
"""A pass over a batch costs the same few NumPy calls at any size, but all its pages are resident."""
BATCH_RECORDS = 1 << 16


def in_time_order(
    window: Window,
    index: EventIndex,
    rounds: Rounds,
    report: Callable[[str], None],
    *,
    scale: float,
) -> Iterator[tuple[Records, Records]]:
    """Yield each batch of records, along with all those in the window: it and the ones still waiting."""
    # A deferred callchain comes when its thread next leaves the kernel, any number of rounds later.
    looks_ahead = any(event.has(Flag.DEFER_CALLCHAIN) for event in index.events)
    finished, batch_bytes = False, window.batch_bytes(int(BATCH_BYTES * scale))
    waiting: list[Records] = []
    sorting = False
    while not finished:
        fresh, damage = window.read(batch_bytes, BATCH_RECORDS)
        finished, settled = window.finished or bool(damage), rounds.settled
        if damage:
            report(damage)
        if index.needs_sorting and not sorting:
            rounds.add(fresh)
        waiting.append(fresh)
        all_due = finished or (not looks_ahead and (sorting or not index.needs_sorting))
        if not (all_due or window.crowded or (rounds.settled > settled and not looks_ahead)):
            window.release(fresh)
            continue
        held = Records.join(waiting)
        by_time = np.argsort(held.time, kind="stable") if index.needs_sorting else np.arange(len(held.at))
        due = len(by_time) if all_due else int(held.time[by_time].searchsorted(rounds.settled, "right"))
        overflows = False
        if window.crowded and not all_due:
            sizes = np.cumsum(held.size[by_time])
            half = max(int(sizes.searchsorted(sizes[-1] // 2)) + 1, len(sizes) // 2)
            if sorting or window.merges_rings or not index.needs_sorting:
                due = half
            else:
                due = min(due, half) if looks_ahead else due
                overflows = due < half // 4
        if held.size.sum() > batch_bytes * 3 // 2:  # Rounds are long, so other batches come first.
            window.release(fresh)
        for rows in _split(held, by_time[:due], batch_bytes):
            batch = held.take(rows)
            yield batch, held
            window.release(batch)
        later = held.take(np.sort(by_time[due:]))
        if overflows:
            window.sort_from_now_on(later, rounds)
            sorting, later = True, later.take(slice(0))
        waiting = [window.keep(later)]


def _split(records: Records, rows: Ints, batch_bytes: int) -> list[Ints]:
    """Cut into equal parts of about a batch each."""
    parts = round(max(int(records.size[rows].sum()) / batch_bytes, len(rows) / BATCH_RECORDS, 1))
    return np.array_split(rows, min(parts, len(rows))) if len(rows) else []
