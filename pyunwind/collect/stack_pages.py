"""Getting the kernel's dumps past stack pages that the program has never touched.

The kernel copies a stack with page faults turned off, and so stops within a large buffer that is mostly
unused. Reading such a page maps the shared page of zeros there, which takes no memory and changes no byte.
"""

from __future__ import annotations

import mmap
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.errors import Error
from pyunwind.perfdata.constants import LARGEST_DUMP
from pyunwind.remote.procfs import read_image, read_maps
from pyunwind.rule import STOPS, Stop

if TYPE_CHECKING:
    from pyunwind.perfdata.batch import Batch
    from pyunwind.walk.stacks import Stacks

MOST_GAPS = 16
"""For one batch, as each takes reading a process's list of mappings."""


class StackPages:
    """Reads the pages at which dumps have ended early, for the sake of later samples."""

    def __init__(self) -> None:
        self._tried: set[tuple[int, int]] = set()
        """Of the latest batch's gaps. Many of its samples were taken before the pages were read."""

    def bring_in(self, batch: Batch, stacks: Stacks) -> None:
        ends = stacks.sp + batch.stack_size
        is_cut = (stacks.stop == STOPS.index(Stop.DUMP_EXHAUSTED)) & (batch.stack_size > 0)
        rows = np.flatnonzero(is_cut & (ends % mmap.PAGESIZE == 0))
        gaps = set(zip(batch.pid[rows].tolist(), ends[rows].tolist(), strict=True))
        fresh = list(gaps - self._tried)[:MOST_GAPS]
        self._tried = (gaps & self._tried).union(fresh)
        for pid, end in fresh:
            with suppress(Error):
                tid, lines = read_maps(pid)
                for line in lines:
                    # Only within the stack's own anonymous mapping: reading a device's could act on it.
                    if line.start < end < line.end and not line.inode[2]:
                        read_image(tid, line._replace(start=end, end=min(end + LARGEST_DUMP, line.end)))
