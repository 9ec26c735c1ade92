"""Fields of instructions."""

import struct


def signed(value: int, bits: int) -> int:
    """Read the low `bits` of a value as two's complement."""
    half = 1 << (bits - 1)
    return (value + half) % (1 << bits) - half


def little_words(code: memoryview) -> list[int]:
    return list(struct.unpack_from(f"<{len(code) // 4}I", code))
