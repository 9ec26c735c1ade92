"""A made-up frame in which every value tells where it came from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.backends.base import FrameState
from pyunwind.rule import CFA, Place

if TYPE_CHECKING:
    from collections.abc import Iterable

    from pyunwind.arch import Arch

_FIRST_WORD, _FIRST_REGISTER = 0x1000_0000, 0x8000_0000
_SPACING = 1 << 24


class TaggedFrame(FrameState):
    """Its memory has a distinct word at every address, and no slot is popped."""

    __slots__ = ("_words",)

    def __init__(self, arch: Arch, numbers: Iterable[int]) -> None:
        # The squares keep a sum of some tags from equalling a sum of others.
        first = (_FIRST_REGISTER + _SPACING // 2) | arch.mode_bits
        super().__init__(arch, {n: first + n * _SPACING + 16 * n * n for n in numbers}, memoryview(b""), 0)
        self._words: dict[int, int] = {}

    def load(self, address: int, size: int) -> int:
        fresh = (_FIRST_WORD + len(self._words) * 0x1_0010) | self.arch.mode_bits
        return self._words.setdefault(address & self.arch.word_mask, fresh)

    def was_popped(self, address: int) -> bool:
        return False

    def origin(self, value: int, cfa: int) -> Place | None:
        """Tell which slot, or which register and distance, a value that a step gave came from."""
        for address, word in self._words.items():
            if word == value:
                return Place(CFA, address - cfa, load=True)
        number = (value - _FIRST_REGISTER) // _SPACING
        return Place(number, value - self.registers[number]) if number in self.registers else None
