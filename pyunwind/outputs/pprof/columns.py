"""Many messages of one type, encoded a field at a time. A call into protobuf for each would take 1 µs.

protobuf encodes the numbers, and here they are put in place: https://protobuf.dev/programming-guides/encoding/
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.columnar.arrays import row_bounds, runs
from pyunwind.outputs.pprof.schema import field_number, message_classes

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from pyunwind.columnar.arrays import Ints, Unsigned
    from pyunwind.columnar.ranking import Labels

    Bytes = NDArray[np.uint8]

_VARINT, _SIZED = 0, 2
"""The wire types. With a field number below 16, a tag is one byte."""


class Part(NamedTuple):
    """The next `sizes[i]` bytes of `data` belong to message i."""

    data: Bytes
    sizes: Ints

    def take(self, chosen: Ints | Labels) -> Part:
        sizes = self.sizes.take(chosen)
        return Part(self.data.take(runs(row_bounds(self.sizes).take(chosen), sizes)), sizes)

    def grouped(self, counts: Ints) -> Part:
        """Give message i the next `counts[i]` of these."""
        return Part(self.data, np.diff(row_bounds(self.sizes).take(row_bounds(counts))))


def varints(numbers: Ints | Unsigned) -> Part:
    """Encode a number per message, without a tag."""
    if 0 <= numbers.min(initial=0) <= (most := int(numbers.max(initial=0))) < len(numbers) // 2:
        return varints(np.arange(most + 1)).take(numbers)
    packed = message_classes()["Sample"](value=numbers.astype(np.int64).tolist()).SerializeToString()
    data = np.frombuffer(packed, np.uint8)
    # Each ends at a byte without the top bit. The first two are the field's tag and size.
    ends = (data < 0x80).nonzero()[0][1:] + 1
    return Part(data[ends[0] :] if len(ends) else data, np.diff(ends))


def number_fields(message: str, **columns: Ints | Unsigned) -> list[Part]:
    """Encode some of a message's fields that hold one number."""
    return [
        part
        for name, numbers in columns.items()
        for part in (_tags(message, name, _VARINT, len(numbers)), varints(numbers))
    ]


def sized_field(message: str, name: str, content: list[Part]) -> list[Part]:
    """Encode a field that holds a message, or packed numbers."""
    sizes = _sizes(content)
    return [_tags(message, name, _SIZED, len(sizes)), varints(sizes), *content]


def joined(parts: list[Part]) -> Part:
    """Bring each message's parts together."""
    sizes = _sizes(parts)
    bounds = row_bounds(sizes)
    data, starts = np.empty(bounds[-1], np.uint8), bounds[:-1]
    for part in parts:
        data[runs(starts, part.sizes)] = part.data
        starts += part.sizes
    return Part(data, sizes)


def _sizes(parts: list[Part]) -> Ints:
    return sum((part.sizes for part in parts[1:]), parts[0].sizes)


def _tags(message: str, name: str, wire_type: int, count: int) -> Part:
    tag = (field_number(message, name) << 3) | wire_type
    return Part(np.full(count, tag, np.uint8), np.ones(count, np.int64))
