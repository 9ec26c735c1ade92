"""The states that a frame of generated code goes through, and the means to tell them apart."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.rule import CFA, Method, Place, Rule

if TYPE_CHECKING:
    from pyunwind.arch import Arch

Peek = Callable[[Place], int | None]
IsCode = Callable[[int], bool]
Chooser = Callable[[Peek, IsCode], Rule | None]
"""Picks the rule for one sample, given the value at a place and whether an address is in code."""


class Phases(NamedTuple):
    """The rules in a function that keeps a frame pointer."""

    sp: int
    word: int
    frame_pointer: int
    entered: Rule
    """Before the record is pushed, and after it is popped."""
    pushed: Rule
    """The record is on top of the stack."""
    padded: Rule
    """The same, but with padding in the place of the frame pointer."""
    body: Rule

    def stack_word(self, peek: Peek, index: int) -> int:
        """Return a word above sp, or 0 if it was not recorded."""
        return peek(Place(self.sp, self.word * index, load=True)) or 0

    def frame_word(self, peek: Peek, index: int) -> int:
        """The same, counting from the frame pointer."""
        return peek(Place(self.frame_pointer, self.word * index, load=True)) or 0

    def words_below_frame(self, peek: Peek) -> int:
        """Return how many words lie between sp and the frame pointer."""
        return ((peek(Place(self.frame_pointer)) or 0) - (peek(Place(self.sp)) or 0)) // self.word

    def has_record_on_top(self, peek: Peek, is_code: IsCode) -> bool:
        """Whether the stack looks as it does just after the frame pointer is pushed."""
        is_pushed = self.stack_word(peek, 0) == peek(Place(self.frame_pointer))
        return is_pushed and is_code(self.stack_word(peek, 1))


@cache
def phases_of(arch: Arch, frame_pointer: int) -> Phases:
    word = arch.word_size
    on_stack = Place(CFA, -word, load=True)
    saved = ((frame_pointer, Place(CFA, -2 * word, load=True)),)
    if arch.link is None:
        entered = Rule(Place(arch.sp, word), on_stack, method=Method.STUB)
    else:
        entered = Rule(Place(arch.sp), Place(arch.link), method=Method.LINK_REGISTER)
    padded = Rule(Place(arch.sp, 2 * word), on_stack, method=Method.STUB)
    body = Rule(Place(frame_pointer, 2 * word), on_stack, saved, Method.FRAME_RECORD, keeps_others=False)
    return Phases(arch.sp, word, frame_pointer, entered, padded._replace(saved=saved), padded, body)
