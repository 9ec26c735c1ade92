"""Putting stacks in one order, whatever order they were collected in."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import count, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from pyunwind.arrays import row_bounds
from pyunwind.rule import STOPS, Stop

if TYPE_CHECKING:
    from pyunwind.arrays import Ints
    from pyunwind.outputs.profile import Profile

Item = TypeVar("Item", bound=Hashable)

_WHOLE = (Stop.COMPLETE, Stop.RECORDED, Stop.NO_USER_REGISTERS)
REASON_FRAMES = [None if stop in _WHOLE else f"[{stop}]" for stop in STOPS]
"""For each of `STOPS`, the frame that an unfinished stack hangs under."""


def ranked(items: Sequence[Item], used: Ints | None = None) -> tuple[list[Item], Ints]:
    """Return the distinct items in sorted order, and each item's index among them.

    With `used`, only the items at those indices count, and the others get an arbitrary index.
    """
    wanted = np.full(len(items), used is None)
    if used is not None:
        wanted[used] = True
    kept: Any = items if wanted.all() else [items[index] for index in np.flatnonzero(wanted).tolist()]
    first_at: dict[Any, int] = {}
    firsts = np.fromiter(map(first_at.setdefault, kept, count()), np.intp, len(kept))
    distinct = list(first_at)
    order = sorted(range(len(distinct)), key=distinct.__getitem__)
    rank_at = np.zeros(len(kept), np.int32)
    rank_at[np.fromiter(first_at.values(), np.intp, len(distinct))[order]] = np.arange(len(distinct))
    ranks = np.zeros(len(items), np.int32)
    ranks[wanted] = rank_at[firsts]
    return [distinct[index] for index in order], ranks


def totals(groups: Ints, weights: Ints, size: int) -> Ints:
    """Sum `weights` by group. `np.bincount` would round periods to floats."""
    sums = np.zeros(size, np.int64)
    np.add.at(sums, groups, weights)
    return sums


class Rows(NamedTuple):
    """Distinct pairs of a head and a stack, sorted by head and then by stack from the root."""

    head: Ints
    frames: Ints
    """Root first."""
    bounds: Ints
    samples: Ints
    periods: Ints


def distinct_rows(profile: Profile, heads: Ints, labels: Ints) -> Rows:
    """Add up the rows that have the same head, and the same stack once each location is its label."""
    # Big-endian numbers sort as their bytes do, and Python sorts Latin-1 strings with a bare memcmp.
    width = np.min_scalar_type(labels.max(initial=0)).newbyteorder(">")
    items = labels.astype(width)[profile.frames[::-1]]
    text = str(items.data, "latin-1")
    cuts = ((len(items) - profile.bounds.astype(np.int64)) * width.itemsize).tolist()
    stacks, stack_ranks = ranked([text[start:end] for end, start in pairwise(cuts)])
    keys, groups = np.unique(heads.astype(np.int64) * len(stacks) + stack_ranks, return_inverse=True)
    head, stack = np.divmod(keys, max(len(stacks), 1))
    chosen = [stacks[index] for index in stack.tolist()]
    return Rows(
        head,
        np.frombuffer("".join(chosen).encode("latin-1"), width).astype(np.int32),
        row_bounds(np.fromiter(map(len, chosen), np.int64, len(chosen)) // width.itemsize),
        totals(groups, profile.samples, len(keys)),
        totals(groups, profile.periods, len(keys)),
    )
