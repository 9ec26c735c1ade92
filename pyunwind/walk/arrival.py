"""How a walk came to an address, which decides what the address means and how far it is trusted."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.walk.node import Packed


class Arrival(IntEnum):
    EXACT = 0
    """It is the pc: the thread was sampled or interrupted there."""
    RETURNED = 1
    """It is a return address that a table led to."""
    GUESSED = 2
    """It is a return address found without a table."""
    LEVEL = 3
    """It is a return address that a table led to from a caller with no frame of its own."""

    def step_back(self, arch: Arch, offset: Packed) -> Packed:
        """Return how far before the address, or each of an array, the frame's instruction is."""
        return (offset & arch.mode_bits) + (self is not Arrival.EXACT)


ARRIVALS = len(Arrival)
"""A power of two, as the locator's contexts need."""
