"""Printing a column of numbers at once, several times as fast as `%` does.

A block is a matrix with a row of characters per item. A NUL in it is no character at all.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Bytes, Ints, Objects, Unsigned

_SEPARATOR = b"\1"
_SPACE, _ZERO, _LETTER = b" 0a"


def digits(values: Ints | Unsigned, width: int = 0, *, base: int = 10, fill: int = _SPACE) -> Bytes:
    """Make a block of unsigned numbers, each filled on its left to `width`."""
    rest, divisor = values.view(np.uint64), np.uint64(base)
    longest = len(np.base_repr(int(rest.max(initial=0)), base))
    places = np.full((max(longest, width), len(values)), fill, np.uint8)
    for place in range(1, longest + 1):
        higher = rest // divisor
        digit = (rest - higher * divisor).astype(np.uint8)
        digit += np.uint8(_ZERO) + (digit > 9) * np.uint8(_LETTER - _ZERO - 10)
        if place > 1:
            digit[rest == 0] = fill if place <= width else 0
        places[-place], rest = digit, higher
    return places.T


def texts(count: int, *parts: Bytes | bytes) -> Objects:
    """Put blocks and constant texts side by side, and return an array with each row's bytes."""
    blocks = [
        np.broadcast_to(np.frombuffer(part, np.uint8), (count, len(part)))
        if isinstance(part, bytes)
        else part
        for part in (*parts, _SEPARATOR)
    ]
    return np.fromiter(np.hstack(blocks).tobytes().translate(None, b"\0").split(_SEPARATOR), object, count)
