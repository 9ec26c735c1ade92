"""Putting things in one order, whatever order they were collected in. Nothing is compared by a hash."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from pyunwind.arrays import pick

if TYPE_CHECKING:
    from pyunwind.arrays import Flags, Ints

T = TypeVar("T")
U = TypeVar("U")


class Coded(Generic[T]):
    """A column whose item i is `values[codes[i]]`. A value may be listed twice, or be unused."""

    def __init__(self, values: list[T], codes: Ints) -> None:
        self.values, self.codes = values, codes

    @staticmethod
    def concatenate(parts: Sequence[Coded[T]]) -> Coded[T]:
        values: list[T] = []
        codes = []
        for part in parts:
            codes.append(np.add(part.codes, len(values), dtype=np.int64))
            values += part.values
        return Coded(values, np.concatenate(codes))

    def items(self) -> list[T]:
        return pick(self.values, self.codes)

    def take(self, items: Ints) -> Coded[T]:
        return Coded(self.values, self.codes.take(items))

    def map(self, convert: Callable[[T], U]) -> Coded[U]:
        return Coded(list(map(convert, self.values)), self.codes)

    def ranked(self) -> Coded[T]:
        """Return the same column over the values in use, each once and sorted."""
        value_at: Callable[[int], Any] = self.values.__getitem__
        order = np.array(sorted(in_use(self.codes, len(self.values)).tolist(), key=value_at), np.intp)
        ordered = np.fromiter(self.values, object, len(self.values)).take(order)
        is_new = differs_from_previous(ordered)
        ranks = np.empty(len(self.values), np.int64)
        ranks[order] = is_new.cumsum() - 1
        return Coded(ordered[is_new].tolist(), ranks.take(self.codes))


def differs_from_previous(items: Ints) -> Flags:
    """The first item does too."""
    differs = np.ones(len(items), np.bool_)
    differs[1:] = items[1:] != items[:-1]
    return differs


def in_use(numbers: Ints, size: int) -> Ints:
    """Return the distinct `numbers`, which are below `size`, in order."""
    is_used = np.zeros(size, np.bool_)
    is_used[numbers] = True
    return is_used.nonzero()[0]


def narrowed(numbers: Ints) -> Ints:
    """Return numbers that are not negative in the smallest type that holds them."""
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


class Ranking(NamedTuple):
    """Some items, told apart and sorted."""

    examples: Ints
    """The index of an item for each distinct one, in sorted order."""
    ranks: Ints
    """Each item's place in `examples`."""


def rank_columns(*columns: Ints) -> Ranking:
    """Rank the tuples that columns of numbers form. None may be negative."""
    keys, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        # The columns are the digits of one number. Where that would overflow, ranks stand in for them.
        base = int(column.max(initial=0)) + 1
        if size * base >> 63:
            keys, column = (np.unique(each, return_inverse=True)[1] for each in (keys, column))
            size, base = int(keys.max()) + 1, int(column.max()) + 1
        keys, size = keys * base + column.astype(np.int64), size * base
    order = narrowed(keys).argsort(kind="stable")
    return _ranking(order, differs_from_previous(keys.take(order)))


def rank_paths(heads: Ints, steps: Ints, starts: Ints, lengths: Ints) -> tuple[Ranking, Ints]:
    """Rank paths by their head, and then by their steps from the last to the first.

    Path i is `steps[starts[i] : starts[i] + lengths[i]]`. Also return how many steps each distinct path
    shares with the one before it, if that has the same head.

    Each round sorts the paths that are still tied by as many more steps as fit in a word.
    """
    bits = (int(steps.max(initial=0)) + 1).bit_length()
    order = narrowed(heads).argsort(kind="stable")
    is_new = differs_from_previous(heads.take(order))
    shared = np.zeros(len(order), np.int64)
    ends = starts + lengths
    paths, places, tie = order.copy(), np.arange(len(order)), is_new.cumsum().view(np.uint64)
    depth = 0
    while len(paths) and len(steps):
        count = (64 - int(tie[-1]).bit_length()) // bits
        keys, at, left = tie, ends.take(paths) - depth, lengths.take(paths) - depth
        for _ in range(count):
            at -= 1
            keys <<= np.uint64(bits)
            keys |= steps.take(at, mode="clip")
        # One is added to each step, so that 0 can stand for those past a path's end.
        keys += np.uint64(sum(1 << bits * index for index in range(count)))
        excess = ((count - left).clip(0) * bits).view(np.uint64)
        keys >>= excess
        keys <<= excess
        moves = keys.argsort(kind="stable")
        keys, paths = keys.take(moves), paths.take(moves)
        order[places] = paths

        changes = keys[1:] ^ keys[:-1]
        parting = ((changes != 0) & (changes < 1 << count * bits)).nonzero()[0]
        step_units = np.array([1 << bits * index for index in range(count)], np.uint64)
        parted = places.take(parting + 1)
        shared[parted] = depth + count - step_units.searchsorted(changes.take(parting), "right")
        is_new[parted] = True

        follows = np.zeros(len(paths) + 1, np.bool_)
        follows[1:-1] = (changes == 0) & (keys[1:] & np.uint64((1 << bits) - 1) != 0)
        tied = (follows[1:] | follows[:-1]).nonzero()[0]
        paths, places, tie = (
            paths.take(tied),
            places.take(tied),
            (~follows.take(tied)).cumsum().view(np.uint64),
        )
        depth += count
    return _ranking(order, is_new), shared[is_new]


def _ranking(order: Ints, is_new: Ints) -> Ranking:
    ranks = np.empty_like(order)
    ranks[order] = is_new.cumsum() - 1
    return Ranking(order[is_new], ranks)
