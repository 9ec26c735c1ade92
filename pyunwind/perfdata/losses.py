"""What can still be known of a process's code after perf has lost records.

A lost record may be the one that put another library where the last was. Most addresses hold one file for
all of a process's life, and nothing speaks against that. Those that are seen to hold several are unknown
from a loss until they are next mapped.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.jit.process import is_injected
from pyunwind.binary.mappings import NO_CODE, Mapping
from pyunwind.binary.module import UNKNOWN_NAME, Kind, Module
from pyunwind.perfdata.constants import Record
from pyunwind.perfdata.processes import Process, Processes
from pyunwind.rule import Stop

if TYPE_CHECKING:
    from pyunwind.binary.finding.finder import FileFinder
    from pyunwind.columnar.arrays import Ints
    from pyunwind.perfdata.records import Records

    Reused = dict[tuple[int, int], set[tuple[int, int]]]
    """Ranges of addresses, by the pid and the start time of their process."""


class _Uncertain(Module):
    @property
    def problem(self) -> Stop:
        return Stop.MAPPING_LOST


UNCERTAIN = _Uncertain(UNKNOWN_NAME)
_MOST_UNSORTED = 32


class Survey(Processes):
    """Runs ahead of the samples to find the reused addresses. For it, code stays until other code comes."""

    def __init__(self, files: FileFinder) -> None:
        super().__init__(files)
        self.reused: Reused = defaultdict(set)

    def map(self, pid: int, change: Mapping) -> None:
        if not _is_loaded_file(change):
            return
        process = self.process(pid)
        # Most processes map only a few files, so their mappings need not be worked out.
        earlier = [old for old in process.pending if old.start < change.end and change.start < old.end]
        if settled := process.mappings or process.inherited:
            earlier += settled.root.overlapping(change.start, change.end)
        for old in earlier:
            # A loader may map a whole file as code, and then parts of it over that at other offsets.
            if old.module is not change.module or (old.offset == change.offset and old.start != change.start):
                self.reused[pid, process.started].add(
                    (max(old.start, change.start), min(old.end, change.end))
                )
        process.pending.append(change)
        if len(process.pending) > _MOST_UNSORTED:
            self.mappings(pid)

    def _heir(self, parent_pid: int, time: int) -> Process:
        parent = self._processes[parent_pid]
        child = Process(parent.mappings or parent.inherited, started=time)
        child.pending += parent.pending
        return child


def _is_loaded_file(mapping: Mapping) -> bool:
    """Records of generated code are added to a recording afterwards, and are never lost."""
    module = mapping.module
    if not module or module is NO_CODE or module.kind != Kind.USER:
        return False
    return not (module.path.startswith("[") or is_injected(module.path))


def cast_doubt(state: Processes, reused: Reused) -> None:
    """Make unknown the files that processes now have at reused addresses."""
    for (pid, started), ranges in reused.items():
        if state.is_running(pid, started):
            root = state.mappings(pid).root
            for start, end in ranges:
                for old in filter(_is_loaded_file, root.overlapping(start, end)):
                    first = max(start, old.start)
                    state.map(pid, Mapping(first, min(end, old.end), first, UNCERTAIN))


def doubtful_rows(records: Records, losses: list[tuple[int, int]]) -> Ints:
    """Return the rows of a batch after whose record one may have been lost, and drop the spans that are past.

    Where such a row is a sample's, the loss came before it.
    """
    doubtful = records.kind == Record.LOST
    if losses and len(doubtful):
        spans = np.array(losses, np.int64)
        began, ended = spans[:, 0], spans[:, 1]
        firsts, lasts = records.time.searchsorted(began, "right"), records.time.searchsorted(ended)
        doubtful[firsts[firsts < len(doubtful)]] = True
        # During a loss, a mapping that another CPU recorded may be gone again at once.
        edges = np.bincount(firsts, minlength=len(doubtful) + 1)
        edges -= np.bincount(np.maximum(firsts, lasts), minlength=len(doubtful) + 1)
        is_mmap = (records.kind == Record.MMAP) | (records.kind == Record.MMAP2)
        doubtful |= is_mmap & (edges.cumsum()[:-1] > 0)
        losses[:] = [span for span in losses if span[1] >= records.time[-1]]
    return np.flatnonzero(doubtful)
