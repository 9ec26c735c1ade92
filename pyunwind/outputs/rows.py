"""Putting stacks in one order, whatever order they were collected in."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import compress, pairwise
from operator import ne
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from pyunwind.arrays import row_bounds
from pyunwind.rule import STOPS, UNFINISHED

if TYPE_CHECKING:
    from pyunwind.arrays import Ints
    from pyunwind.outputs.profile import Location, Profile

Item = TypeVar("Item", bound=Hashable)

REASON_FRAMES = [f"[{stop}]" if stop in UNFINISHED else None for stop in STOPS]
"""For each of `STOPS`, the frame that an unfinished stack hangs under."""


def ranked(items: Sequence[Item]) -> tuple[list[Item], Ints]:
    """Return the distinct items in sorted order, and each item's index among them."""
    item_at: Callable[[int], Any] = items.__getitem__
    order = sorted(range(len(items)), key=item_at)
    ordered = list(map(item_at, order))
    is_new = list(map(ne, ordered, [None, *ordered]))
    ranks = np.empty(len(items), np.int32)
    ranks[np.fromiter(order, np.intp, len(order))] = np.fromiter(is_new, np.bool_, len(order)).cumsum() - 1
    return list(compress(ordered, is_new)), ranks


def ranked_in_use(
    items: Sequence[Item], used: Ints, key: Callable[[Item], Any] | None = None
) -> tuple[list[Item], Ints]:
    """Like `ranked` for the items at the indices `used`; the others get an arbitrary index.

    Items with the same `key` count as one, and any of them may stand for it.
    """
    wanted = np.zeros(len(items), bool)
    wanted[used] = True
    kept = list(compress(items, wanted.tolist()))
    distinct, kept_ranks = ranked(kept if key is None else list(map(key, kept)))
    examples = np.zeros(len(distinct), np.intp)
    examples[kept_ranks] = np.arange(len(kept))
    ranks = np.zeros(len(items), np.int32)
    ranks[wanted] = kept_ranks
    return [kept[index] for index in examples.tolist()], ranks


def location_order(location: Location) -> str:
    """A sort key that tells locations apart. One string sorts several times faster than the fields."""
    name, module, kind, inlined, offset, build_id, file, line = location
    return f"{offset:x}\0{inlined}\0{line}\0{name}\0{module}\0{kind[0]}\0{build_id}\0{file or ''}"


def shares_by(profile: Profile) -> Ints:
    """Return the rows' weights for shares: periods, as in `perf report`, unless none were recorded."""
    return profile.periods if profile.periods.any() else profile.samples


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
    items = labels.astype(width).take(profile.frames)[::-1].copy()
    text = str(items.data, "latin-1")
    cuts = ((len(items) - profile.bounds.astype(np.int64)) * width.itemsize).tolist()
    stacks, stack_ranks = ranked([text[start:end] for end, start in pairwise(cuts)])
    keys, groups = np.unique(heads.astype(np.int64) * len(stacks) + stack_ranks, return_inverse=True)
    head, stack = np.divmod(keys, max(len(stacks), 1))
    chosen = list(map(stacks.__getitem__, stack.tolist()))
    return Rows(
        head,
        np.frombuffer("".join(chosen).encode("latin-1"), width).astype(np.int32),
        row_bounds(np.fromiter(map(len, chosen), np.int64, len(chosen)) // width.itemsize),
        totals(groups, profile.samples, len(keys)),
        totals(groups, profile.periods, len(keys)),
    )
