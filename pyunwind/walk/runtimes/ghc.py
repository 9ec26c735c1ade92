"""GHC's Haskell code. It keeps its callers on a stack in the heap, and never returns by the thread's.

A stripped program may hold a C library without tables too, so the code is known by its instructions.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.elf.file import Elf

REACH = 2048
"""In bytes. Nearly all Haskell functions are shorter, and have one of the idioms."""


def is_haskell(arch: Arch, elf: Elf, address: int) -> bool:
    """Whether code that has no unwind entry lies between GHC's idioms. Other code may repeat one of them."""
    start = max([address - REACH, *(part.address for part in elf.code_segments if part.address <= address)])
    before, after = bytes(elf.read(start, address - start)), bytes(elf.read(address, REACH))
    for first in filter(before.__contains__, arch.ghc_idioms):
        if any(idiom in after for idiom in arch.ghc_idioms if idiom != first):
            return True
    return False
