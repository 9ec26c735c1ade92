"""NumPy helpers for words in raw buffers and for rows of uneven length."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from mmap import mmap

    from numpy.typing import NDArray

    Buffer = bytes | bytearray | memoryview | mmap
    Ints = NDArray[Any]
    Flags = NDArray[np.bool_]

ByteOrder = Literal["little", "big"]
STRUCT_ORDER = {"little": "<", "big": ">"}


def word_view(data: Buffer, kind: str, byte_order: ByteOrder) -> Ints:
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
