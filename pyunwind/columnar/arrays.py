"""NumPy helpers for words in raw buffers and for rows of uneven length."""

from __future__ import annotations

from array import array
from collections import defaultdict
from itertools import count, islice, pairwise, repeat
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from pyunwind.columnar.byte_order import STRUCT_ORDER, ByteOrder

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterable, Iterator, Sequence
    from mmap import mmap

    from numpy.typing import NDArray

    Buffer = bytes | bytearray | memoryview | mmap
    Ints = NDArray[np.int64]
    Unsigned = NDArray[np.uint64]
    Objects = NDArray[np.object_]
    Bytes = NDArray[np.uint8]
    Structs = NDArray[np.void]
    Integers = NDArray[np.integer[Any]]
    """Of any width and sign."""
    Flags = NDArray[np.bool_]

T = TypeVar("T")
Number = TypeVar("Number", bound=np.generic)
ADDRESS_MASK = (1 << 64) - 1
FEWEST_FOR_NUMPY = 8
"""Fewer addresses are looked up faster one by one."""


def word_view(data: Buffer, kind: str, byte_order: ByteOrder) -> NDArray[Any]:
    """View `data` so that item i is the word (of NumPy `kind`, such as "i8") starting at byte i.

    Index it with `view[positions]`: `take` would first copy the whole view.
    """
    dtype = np.dtype(STRUCT_ORDER[byte_order] + kind)
    return np.ndarray((max(len(data) - dtype.itemsize + 1, 0),), dtype, data, strides=(1,))


class WordArray:
    """The words at any byte positions, as int64. A position outside the data reads some word inside."""

    def __init__(self, data: Buffer, kind: str, byte_order: ByteOrder) -> None:
        self._anywhere = word_view(data, kind, byte_order)
        self._size = self._anywhere.itemsize
        self._aligned = self._anywhere[:: self._size]

    def __getitem__(self, positions: Ints) -> Ints:
        # On aligned words `take` has many cache misses in flight at once, and is four times as fast.
        if (indices := self._indices(positions)) is not None:
            words = self._aligned.take(indices, mode="clip")
        else:
            words = self._anywhere[positions.clip(0, len(self._anywhere) - 1)]
        return words.astype(np.int64, copy=False)

    def __setitem__(self, positions: Ints, words: Ints | int) -> None:
        if (indices := self._indices(positions)) is not None:
            self._aligned[indices] = words
        else:
            self._anywhere[positions] = words

    def _indices(self, positions: Ints) -> Ints | None:
        if self._aligned.flags.aligned and not np.bitwise_or.reduce(positions, None) & (self._size - 1):
            return positions >> (self._size.bit_length() - 1)
        return None


def row_bounds(lengths: Ints) -> Ints:
    """Return `bounds` such that row i of a flat array is `flat[bounds[i] : bounds[i + 1]]`."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=bounds[1:])
    return bounds


def runs(starts: Ints, lengths: Ints, step: int = 1) -> Ints:
    """Concatenate `range(start, start + length * step, step)` for each start and length."""
    bounds = row_bounds(lengths)
    items: Ints = np.repeat(starts - bounds[:-1] * step, lengths)
    items += np.arange(0, bounds[-1] * step, step)
    return items


class Column(Generic[Number]):
    """An array that grows at its end. `values` is a view, and goes stale when it does."""

    def __init__(self, dtype: type[Number], first: Sequence[int] = ()) -> None:
        self._room: NDArray[Number] = np.array(first, dtype)
        self._size = len(first)

    def __len__(self) -> int:
        return self._size

    @property
    def values(self) -> NDArray[Number]:
        return self._room[: self._size]

    def append(self, value: int) -> None:
        self.grow(1)[0] = value

    def extend(self, values: NDArray[Number]) -> None:
        self.grow(len(values))[:] = values

    def grow(self, count: int) -> NDArray[Number]:
        """Add zeros, and return them for filling in."""
        start, self._size = self._size, self._size + count
        if self._size > len(self._room):
            old, self._room = self._room, np.zeros(2 * self._size, self._room.dtype)
            self._room[:start] = old[:start]
        return self._room[start : self._size]


class SparseZeros(dict[int, int]):
    """Stands in for a long array of zeros, few of which will be changed."""

    def item(self, index: int) -> int:
        return self.get(index, 0)

    def take(self, indices: Ints) -> Ints:
        return np.fromiter(map(self.get, indices.tolist(), repeat(0)), np.int64, len(indices))

    def put(self, indices: Ints, values: list[int]) -> None:
        self.update(zip(indices.tolist(), values, strict=True))


class Numbering(defaultdict[Any, int]):
    """Numbers things in the order that they are first seen."""

    def __init__(self, *first: Hashable) -> None:
        super().__init__(count().__next__)
        self._listed: list[Any] = []
        self.of(first)

    @property
    def items_seen(self) -> list[Any]:
        """The things, by their numbers."""
        if len(self._listed) < len(self):
            self._listed += list(islice(reversed(self), len(self) - len(self._listed)))[::-1]
        return self._listed

    def of(self, items: Iterable[Hashable]) -> Ints:
        return np.fromiter(map(self.__getitem__, items), np.int64)


def groups(keys: Integers) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct key, and the indices that have it."""
    order = keys.argsort(kind="stable")
    keys = keys.take(order)
    starts = [*differs_from_previous(keys).nonzero()[0].tolist(), len(keys)]
    return ((keys.item(start), order[start:end]) for start, end in pairwise(starts))


def distinct(values: NDArray[Number]) -> NDArray[Number]:
    """Like `np.unique`, which takes 10 ms to import numpy.ma."""
    values = np.sort(values)
    return values[differs_from_previous(values)]


def differs_from_previous(values: NDArray[Any]) -> Flags:
    """The first value does too."""
    differs = np.ones(len(values), np.bool_)
    differs[1:] = values[1:] != values[:-1]
    return differs


def pick(items: Sequence[T], indices: Integers) -> list[T]:
    """Like `take`, for a list."""
    if len(indices) > 2 * len(items):
        picked: list[T] = np.fromiter(items, object, len(items)).take(indices).tolist()
        return picked
    return list(map(items.__getitem__, indices.tolist()))


def unsigned(offsets: Sequence[int]) -> Unsigned:
    """Make an array of offsets. A negative one stands for its two's complement."""
    try:
        return np.frombuffer(array("Q", offsets), np.uint64)
    except OverflowError:
        return np.array([int(offset) & ADDRESS_MASK for offset in offsets], np.uint64)
