"""When each process was last sampled at each address."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.columnar.ranking import rank_repeats

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints

FEWEST_PILED = 1 << 17


class Sightings:
    """Its size is that of the distinct addresses, however many samples it is shown."""

    def __init__(self) -> None:
        self._parts = [np.zeros((3, 0), np.int64)]
        self._room = FEWEST_PILED

    def add(self, pids: Ints, pcs: Ints, times: Ints) -> None:
        self._parts.append(np.array([pids, pcs, times]))
        self._room -= len(pcs)
        if self._room < 0:
            self._merge()

    def of(self, pid: int) -> tuple[Ints, Ints]:
        """Return a process's addresses, and the last time of each."""
        if len(self._parts) > 1:
            self._merge()
        pids, pcs, times = self._parts[0]
        own = slice(pids.searchsorted(pid), pids.searchsorted(pid, "right"))
        return pcs[own], times[own]

    def _merge(self) -> None:
        pids, pcs, times = np.hstack(self._parts)
        examples, ranks = rank_repeats(pids, pcs)
        last = np.zeros(len(examples), np.int64)
        np.maximum.at(last, ranks, times)
        self._parts = [np.array([pids.take(examples), pcs.take(examples), last])]
        self._room = max(FEWEST_PILED, len(examples))
