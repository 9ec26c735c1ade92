"""Cutting rows of uneven length into portions, so that temporary arrays stay small."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise, starmap
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.columnar.arrays import distinct, row_bounds

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints


def portions(lengths: Ints, size: int) -> Iterator[tuple[slice, slice]]:
    """Yield the rows, and their items, of portions that have whole rows and about `size` items."""
    bounds = row_bounds(lengths)
    rows = distinct(np.append(bounds.searchsorted(np.arange(0, bounds[-1], size)), [0, len(lengths)]))
    return zip(*(starmap(slice, pairwise(cuts.tolist())) for cuts in (rows, bounds.take(rows))), strict=True)
