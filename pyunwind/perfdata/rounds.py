"""What the order of records in a file tells.

perf drains one ring buffer per CPU in turn, and marks the end of each such round. Once a round has ended,
nothing can follow that is older than the newest record of the round before it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.perfdata.constants import Record

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.perfdata.records import Records


class Rounds:
    """Is shown all records as they were written."""

    def __init__(self) -> None:
        self.settled = -1
        """No record up to this time is still to come."""
        self.losses: list[tuple[int, int]] = []
        """The spans of time in which some ring may have been full. Whoever reads them removes them."""
        self._newest = self._newest_at_mark = 0
        self._recent = (np.zeros(0, np.int64), np.zeros(0, np.int64))
        """The kinds and times of the last records, from the start of the previous round on."""

    def add(self, records: Records) -> None:
        newest = np.maximum(np.maximum.accumulate(records.time), self._newest)
        for time in newest[records.kind == Record.FINISHED_ROUND][-2:].tolist():
            self.settled, self._newest_at_mark = self._newest_at_mark, time
        self._newest = int(newest.max(initial=self._newest))

        known = len(self._recent[0])
        kind, time = map(np.append, self._recent, (records.kind, records.time))
        if (records.kind == Record.LOST).any():
            self.losses += _loss_spans(kind, time, known)
        marks = np.flatnonzero(kind == Record.FINISHED_ROUND)
        first = max(marks[-2] if len(marks) > 1 else 0, len(kind) - _MOST_RECENT)
        self._recent = kind[first:], time[first:]


_MOST_RECENT = 1 << 16


def _loss_spans(kind: Ints, time: Ints, first_new: int) -> list[tuple[int, int]]:
    """The kernel reports a loss only with the next record that fits. Other rings go on in the meantime.

    So a loss began with the record before its LOST record in the same ring. Records do not say which ring
    they are from, but a ring's are written together, and time steps back where the next ring's begin.
    """
    rounds = np.cumsum(kind == Record.FINISHED_ROUND)
    if not len(timed := np.flatnonzero(time)):
        return []
    kind, time, rounds = kind[timed], time[timed], rounds[timed]
    ends_ring = np.append((time[1:] < time[:-1]) | (rounds[1:] != rounds[:-1]), True)
    ring_ends, samples = np.flatnonzero(ends_ring), np.flatnonzero(kind == Record.SAMPLE)
    end_rounds, end_times = rounds[ring_ends], time[ring_ends]
    lost = np.flatnonzero(kind == Record.LOST)
    next_sample = np.append(samples, len(kind))[samples.searchsorted(lost)]
    run_ends = np.minimum(next_sample - 1, ring_ends[ring_ends.searchsorted(lost)])
    spans = []
    for index, row in enumerate(lost.tolist()):
        if timed[row] < first_new or not row:
            continue
        began = time[row - 1]
        if ends_ring[row - 1] and rounds[row]:  # It goes on from one of the rings of the round before.
            first, last = end_rounds.searchsorted([rounds[row] - 1, rounds[row]])
            began = end_times[first:last].min(initial=began)
        spans.append((int(began), int(time[row])))
        # Loss after loss with no sample between: only small records fit, and after the last of them none may.
        run_end, following = run_ends[index], lost[index + 1 : index + 2]
        if index and run_ends[index - 1] == run_end > row and not (following <= run_end).any():
            spans.append((int(time[run_end]), int(time[following].max(initial=time[run_end]))))
    return [(began, ended) for began, ended in spans if began <= ended]
