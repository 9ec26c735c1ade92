"""A cursor over the encodings that unwind tables share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.arch.bits import signed
from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from pyunwind.columnar.byte_order import ByteOrder

LEB128_MAX_BYTES = 10


class Reader:
    """Reading past the end raises FormatError."""

    __slots__ = ("byte_order", "data", "position")

    def __init__(self, data: bytes | memoryview, byte_order: ByteOrder, position: int = 0) -> None:
        self.data = data
        self.byte_order: ByteOrder = byte_order
        self.position = position

    def take(self, size: int) -> bytes:
        start = self.position
        self.position += size
        if start < 0 or self.position > len(self.data):
            raise FormatError("an unwind entry runs past its end")
        return bytes(self.data[start : self.position])

    def unsigned(self, size: int) -> int:
        return int.from_bytes(self.take(size), self.byte_order)

    def signed(self, size: int) -> int:
        return int.from_bytes(self.take(size), self.byte_order, signed=True)

    def uleb(self) -> int:
        value = shift = 0
        for byte in self.data[self.position : self.position + LEB128_MAX_BYTES]:
            self.position += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
            shift += 7
        raise FormatError("a LEB128 number does not end")

    def sleb(self) -> int:
        start = self.position
        value = self.uleb()
        bits = 7 * (self.position - start)
        return signed(value, bits)
