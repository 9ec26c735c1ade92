"""The stubs through which code calls other objects. See `Arch.plt_stubs`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.arch.base import Stubs
from pyunwind.arch.bits import signed
from pyunwind.columnar.arrays import STRUCT_ORDER

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import ByteOrder


def _powerpc_runs(
    code: memoryview, byte_order: ByteOrder, mask: int, first: int
) -> Iterator[tuple[int, list[int]]]:
    """Find the runs of at most 8 instructions from one that matches up to a bctr. Stubs lie in .text."""
    words = np.frombuffer(code, STRUCT_ORDER[byte_order] + "u4", len(code) // 4)
    for at in np.flatnonzero(words & mask == first).tolist():
        run = words[at : at + 8].tolist()
        # ELFv1 stubs may end in bnectr+ and a branch to the resolver.
        ends = [
            index + 1 + (word != 0x4E800420)
            for index, word in enumerate(run)
            if word in (0x4E800420, 0x4CE20420)
        ]
        if ends and ends[0] >= 4:
            yield 4 * at, run[: ends[0]]


def ppc32(code: memoryview, address: int, got: int) -> Stubs:
    """lis r11, high; lwz r11, low(r11); mtctr r11; bctr

    A position-independent stub goes by r30, whose value only its caller's code knows.
    """
    for start, run in _powerpc_runs(code, "big", 0xFFFF0000, 0x3D600000):
        if run[1] >> 16 == 0x816B and len(run) == 4:
            yield start, start + 16, (run[0] << 16) + signed(run[1], 16) & 0xFFFFFFFF


def ppc64(code: memoryview, address: int, got: int, byte_order: ByteOrder = "big") -> Stubs:
    """std r2, 24 or 40(r1); [addis rX, r2, high]; ld r12, low(rX or r2); mtctr r12; ...; bctr"""
    for start, run in _powerpc_runs(code, byte_order, 0xFFFFFFCF, 0xF8410008):
        has_high = run[1] & 0xFC1F0000 == 0x3C020000
        load = run[1 + has_high]
        if load & 0xFFE00003 == 0xE9800000 and (has_high or load >> 16 & 31 == 2):
            # r2 points 32 KiB into the GOT.
            slot = got + 0x8000 + (signed(run[1], 16) << 16 if has_high else 0) + signed(load, 16)
            yield start, start + 4 * len(run), slot


def ppc64le(code: memoryview, address: int, got: int) -> Stubs:
    return ppc64(code, address, got, "little")
