"""The states that a frame of generated code goes through, and the means to tell them apart."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.rule import CFA, Method, Place, Rule

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.backends.base import FrameState
    from pyunwind.binary.mappings import Mappings

Chooser = Callable[["Leaf"], Rule | None]
"""Picks the rule for one sample."""


class Phases(NamedTuple):
    """The rules in a function that keeps a frame pointer."""

    sp: int
    word: int
    entered: Rule
    """Before the record is pushed, and after it is popped."""
    pushed: Rule
    """The record is on top of the stack."""
    padded: Rule
    """The same, but with padding in the place of the frame pointer."""
    body: Rule


class Leaf:
    """What a sample in generated code has to show. A register or word that was not recorded is None."""

    __slots__ = ("_frame", "_mappings", "frame_pointer", "register", "sp")

    def __init__(self, frame: FrameState, mappings: Mappings) -> None:
        self._frame, self._mappings = frame, mappings
        self.register = frame.registers.get
        self.sp = frame.registers[frame.arch.sp]
        self.frame_pointer = self.register(frame.arch.jit_frame_pointer or 0)

    def word(self, base: int | None, index: int) -> int | None:
        """Return the word that lies `index` words above an address."""
        frame, size = self._frame, self._frame.arch.word_size
        if base is None or not 0 <= (at := base + index * size - frame.dump_start) <= len(frame.dump) - size:
            return None
        return int.from_bytes(frame.dump[at : at + size], frame.arch.byte_order)

    def stack_word(self, index: int) -> int:
        """Return a word above sp, or 0 if it was not recorded."""
        return self.word(self.sp, index) or 0

    def frame_word(self, index: int) -> int:
        """The same, counting from the frame pointer."""
        return self.word(self.frame_pointer, index) or 0

    def words_below_frame(self) -> int:
        """Return how many words lie between sp and the frame pointer."""
        return ((self.frame_pointer or 0) - self.sp) // self._frame.arch.word_size

    def is_code(self, address: int) -> bool:
        """Whether an address, which may be signed, lies in executable memory."""
        return self._mappings.locate(address & self._frame.arch.address_mask(self._mappings.end)) is not None

    def has_record_on_top(self) -> bool:
        """Whether the stack looks as it does just after the frame pointer is pushed."""
        return self.stack_word(0) == self.frame_pointer and self.is_code(self.stack_word(1))


@cache
def phases_of(arch: Arch, frame_pointer: int) -> Phases:
    """Return the rules of an architecture."""
    word = arch.word_size
    on_stack = Place(CFA, -word, load=True)
    saved = ((frame_pointer, Place(CFA, -2 * word, load=True)),)
    if arch.link is None:
        entered = Rule(Place(arch.sp, word), on_stack, method=Method.STUB)
    else:
        entered = Rule(Place(arch.sp), Place(arch.link), method=Method.LINK_REGISTER)
    padded = Rule(Place(arch.sp, 2 * word), on_stack, method=Method.STUB)
    body = Rule(Place(frame_pointer, 2 * word), on_stack, saved, Method.FRAME_RECORD, keeps_others=False)
    return Phases(arch.sp, word, entered, padded._replace(saved=saved), padded, body)
