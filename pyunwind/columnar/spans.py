"""Ranges of addresses that may overlap."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.columnar.arrays import distinct

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints, Unsigned


def flatten(starts: Unsigned, ends: Unsigned) -> tuple[Unsigned, Ints]:
    """Return sorted addresses from 0 up, and the last range that holds from each to the next, or -1."""
    edges = distinct(np.concatenate([np.zeros(1, np.uint64), starts, ends]))
    first, last = edges.searchsorted(starts), edges.searchsorted(ends)
    # A run of pieces is covered by two blocks of the same power of two, one from each end. Going down
    # from the largest, each block hands its owner to its two halves.
    levels = np.frexp(last - first)[1] - 1
    owners = np.full(len(edges), -1)
    for level in range(int(levels.max(initial=0)), -1, -1):
        width = 1 << level
        owners[width:] = np.maximum(owners[width:], owners[:-width])
        rows = np.flatnonzero(levels == level)
        np.maximum.at(owners, first[rows], rows)
        np.maximum.at(owners, last[rows] - width, rows)
    return edges, owners
