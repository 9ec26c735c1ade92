"""The stubs through which code calls other objects. See `Arch.plt_stubs`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.arch.base import Stubs
from pyunwind.arch.bits import Encoding, field, signed
from pyunwind.arch.powerpc import opcodes as op
from pyunwind.columnar.byte_order import STRUCT_ORDER

if TYPE_CHECKING:
    from pyunwind.columnar.byte_order import ByteOrder

TOC, TOC_BIAS = 2, 0x8000
"""r2 points that far into the GOT."""


def _runs(code: memoryview, byte_order: ByteOrder, first: Encoding) -> Iterator[tuple[int, list[int]]]:
    """Find the runs of at most 8 instructions from one that matches up to a bctr. Stubs lie in .text."""
    words = np.frombuffer(code, STRUCT_ORDER[byte_order] + "u4", len(code) // 4)
    for at in np.flatnonzero((words & first.mask) == first.value).tolist():
        run = words[at : at + 8].tolist()
        # ELFv1 stubs may end in bnectr+ and a branch to the resolver.
        ends = [
            n + 1 + (word != op.BCTR) for n, word in enumerate(run) if word in (op.BCTR, op.BNECTR_LIKELY)
        ]
        if ends and ends[0] >= 4:
            yield 4 * at, run[: ends[0]]


def ppc32(code: memoryview, address: int, got: int) -> Stubs:
    """lis r11, high; lwz r11, low(r11); mtctr r11; bctr

    A position-independent stub goes by r30, whose value only its caller's code knows.
    """
    for start, run in _runs(code, "big", op.LIS_R11):
        if op.LWZ_R11_R11.matches(run[1]) and len(run) == 4:
            yield start, start + 16, ((run[0] << 16) + signed(run[1], 16)) & 0xFFFFFFFF


def ppc64(code: memoryview, address: int, got: int, byte_order: ByteOrder = "big") -> Stubs:
    """std r2, 24 or 40(r1); [addis rX, r2, high]; ld r12, low(rX or r2); mtctr r12; ...; bctr"""
    for start, run in _runs(code, byte_order, op.SAVE_R2):
        has_high = op.ADDIS_FROM_R2.matches(run[1])
        load = run[1 + has_high]
        if op.LD_R12.matches(load) and (has_high or field(load, 20, 16) == TOC):
            high = (signed(run[1], 16) << 16) if has_high else 0
            yield start, start + 4 * len(run), got + TOC_BIAS + high + signed(load, 16)


def ppc64le(code: memoryview, address: int, got: int) -> Stubs:
    return ppc64(code, address, got, "little")
