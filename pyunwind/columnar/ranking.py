"""Putting things in one order, whatever order they were collected in. Equal hashes prove nothing here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from pyunwind.columnar.arrays import differs_from_previous, pick

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from pyunwind.columnar.arrays import Flags, Integers, Ints

    Labels = NDArray[np.unsignedinteger[Any]]
    """Indices that are kept in as few bytes as will hold them."""

T = TypeVar("T")
U = TypeVar("U")

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
"""2**64 divided by it, which spreads any numbers over the high bits of a product."""
_MOST_SLOT_BITS = 18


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

    def where(self, test: Callable[[T], object]) -> Flags:
        """Tell which items pass a test, asking once for each value."""
        return np.fromiter(map(bool, map(test, self.values)), np.bool_, len(self.values)).take(self.codes)

    def ranked(self) -> Coded[T]:
        """Return the same column over the values in use, each once and sorted."""
        value_at: Callable[[int], Any] = self.values.__getitem__
        order = np.array(sorted(in_use(self.codes, len(self.values)).tolist(), key=value_at), np.intp)
        ordered = np.fromiter(self.values, object, len(self.values)).take(order)
        is_new = differs_from_previous(ordered)
        ranks = np.empty(len(self.values), np.int64)
        ranks[order] = is_new.cumsum() - 1
        return Coded(ordered[is_new].tolist(), ranks.take(self.codes))


def in_use(numbers: Ints | Labels, size: int) -> Ints:
    """Return the distinct `numbers`, which are below `size`, in order."""
    is_used = np.zeros(size, np.bool_)
    is_used[numbers] = True
    return is_used.nonzero()[0]


def narrowed(numbers: Ints) -> Labels:
    """Return numbers that are not negative in the smallest type that holds them."""
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


class Ranking(NamedTuple):
    """Some items, told apart and sorted."""

    examples: Ints
    """The index of an item for each distinct one, in sorted order."""
    ranks: Ints
    """Each item's place in `examples`."""


def rank_columns(*columns: Integers | Flags) -> Ranking:
    """Rank the tuples that columns of numbers form."""
    keys, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        # The columns are the digits of one number. Where that would overflow, ranks stand in for them.
        least = int(column.min(initial=0))
        base = int(column.max(initial=0)) - least + 1
        if (size * base) >> 63:
            keys, digits = (np.unique(each, return_inverse=True)[1] for each in (keys, column))
            size, base = int(keys.max()) + 1, int(digits.max()) + 1
        else:
            digits = column.astype(np.int64) - least
        keys, size = keys * base + digits, size * base
    order = narrowed(keys).argsort(kind="stable")
    return _ranking(order, differs_from_previous(keys.take(order)))


def rank_repeats(*columns: Integers) -> Ranking:
    """Do what `rank_columns` does, faster where most rows repeat others: a hash finds those, unsorted."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        np.add(hashes, column, hashes, dtype=np.uint64, casting="unsafe")
        hashes *= _GOLDEN_RATIO
    bits = min(len(hashes).bit_length() + 1, _MOST_SLOT_BITS)
    kept, places = without_repeats((hashes >> np.uint64(64 - bits)).view(np.int64), 1 << bits, *columns)
    examples, ranks = rank_columns(*(column.take(kept) for column in columns))
    return Ranking(kept.take(examples), ranks.take(places))


def without_repeats(slots: Ints, size: int, *columns: Integers) -> tuple[Ints, Ints]:
    """Return rows that stand for all, and each row's place among them. Equal rows have equal `slots`.

    A repeat stays only where its slot, which is below `size`, went to an unequal row.
    """
    rows, holders = np.arange(len(slots)), np.empty(size, np.int64)
    holders[slots] = rows
    twins = holders.take(slots)
    for column in columns:
        unlike = (column.take(twins) != column).nonzero()[0]
        twins[unlike] = unlike
    kept = (twins == rows).nonzero()[0]
    rows[kept] = np.arange(len(kept))
    return kept, rows.take(twins)


def rank_paths(heads: Ints, steps: Labels, starts: Ints, lengths: Ints) -> tuple[Ranking, Ints]:
    """Rank paths by their head, and then by their steps from the last to the first.

    Path i is `steps[starts[i] : starts[i] + lengths[i]]`, unsigned. Also return how many steps each
    distinct path shares with the one before it, if that has the same head.

    Each round sorts the paths that are still tied by as many more steps as fit in a word.
    """
    # Each step is a digit of a key. It has 1 added, so that 0 can stand for all that is past a path's end.
    bits = (int(steps.max(initial=0)) + 1).bit_length()
    units = np.array([1 << shift for shift in range(0, 64, bits)], np.uint64)
    order = narrowed(heads).argsort(kind="stable")
    is_new = differs_from_previous(heads.take(order))
    shared = np.zeros(len(order), np.int64)
    ends = starts + lengths
    paths, places, keys = order.copy(), np.arange(len(order)), is_new.cumsum(dtype=np.uint64)
    depth = 0
    while len(paths) and len(steps):
        # The keys come in as the number of each path's tie, and the steps are appended to that.
        digits = (64 - int(keys[-1]).bit_length()) // bits
        at = ends.take(paths) - depth
        for _ in range(digits):
            at -= 1
            keys *= units[1]
            keys |= steps.take(at, mode="clip")
        keys += units[:digits].sum()
        depth += digits
        past_end = (np.maximum(depth - lengths.take(paths), 0) * bits).view(np.uint64)
        keys >>= past_end
        keys <<= past_end
        moves = keys.argsort(kind="stable")
        keys, paths = keys.take(moves), paths.take(moves)
        order[places] = paths

        changes = keys[1:] ^ keys[:-1]
        parting = ((changes != 0) & (changes < units[digits])).nonzero()[0]
        parted = places[1:].take(parting)
        shared[parted] = depth - units.searchsorted(changes.take(parting), "right")
        is_new[parted] = True

        follows = np.zeros(len(paths) + 1, np.bool_)
        follows[1:-1] = (changes == 0) & (past_end.take(moves[1:]) == 0)
        tied = (follows[1:] | follows[:-1]).nonzero()[0]
        paths, places, keys = (
            paths.take(tied),
            places.take(tied),
            (~follows.take(tied)).cumsum(dtype=np.uint64),
        )
    return _ranking(order, is_new), shared[is_new]


def _ranking(order: Ints, is_new: Flags) -> Ranking:
    ranks = np.empty_like(order)
    ranks[order] = is_new.cumsum() - 1
    return Ranking(order[is_new], ranks)
