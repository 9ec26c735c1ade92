"""Fields of words and instructions."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from pyunwind.columnar.byte_order import STRUCT_ORDER

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.columnar.byte_order import ByteOrder

IntOrInts = TypeVar("IntOrInts", int, "Ints")


class Encoding(NamedTuple):
    """The bits that tell an instruction from all others."""

    mask: int
    value: int

    def matches(self, word: int) -> bool:
        return (word & self.mask) == self.value


def encoding(bits: str) -> Encoding:
    """Read bits as the manuals draw them, the highest first. A dot is a bit of an operand."""
    bits = bits.replace(" ", "")
    return Encoding(int(bits.replace("0", "1").replace(".", "0"), 2), int(bits.replace(".", "0"), 2))


def signed(value: IntOrInts, bits: int) -> IntOrInts:
    """Read the low `bits` of a value as two's complement. For an array they must be fewer than 63."""
    half = 1 << (bits - 1)
    return ((value + half) & (2 * half - 1)) - half


def field(word: int, high: int, low: int) -> int:
    """Return what the manuals write as word[high:low]."""
    return (word >> low) & ((2 << (high - low)) - 1)


def bit(word: int, position: int) -> int:
    return (word >> position) & 1


def words_of(code: memoryview, byte_order: ByteOrder = "little") -> list[int]:
    return list(struct.unpack_from(f"{STRUCT_ORDER[byte_order]}{len(code) // 4}I", code))
