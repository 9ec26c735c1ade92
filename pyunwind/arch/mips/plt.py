"""The stubs through which o32 programs that are not position-independent call other objects.

Other code calls through the GOT, by way of .MIPS.stubs for the first call only. See `Arch.plt_stubs`.
"""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

from pyunwind.arch.base import Stubs
from pyunwind.arch.bits import signed, words_of

if TYPE_CHECKING:
    from pyunwind.columnar.byte_order import ByteOrder

LUI_T7, LW_T9_T7 = 0x3C0F, 0x8DF9
"""Their upper halves."""


def _stubs(code: memoryview, byte_order: ByteOrder) -> Stubs:
    """lui t7, high; lw t9, low(t7); then jr t9 and addiu t8, t7, low in either order"""
    for at, (lui, load) in enumerate(pairwise(words_of(code, byte_order))):
        if (lui >> 16, load >> 16) == (LUI_T7, LW_T9_T7):
            yield 4 * at, 4 * at + 16, ((lui << 16) + signed(load, 16)) & 0xFFFFFFFF


def mips(code: memoryview, address: int, got: int) -> Stubs:
    return _stubs(code, "big")


def mipsel(code: memoryview, address: int, got: int) -> Stubs:
    return _stubs(code, "little")
