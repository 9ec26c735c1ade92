"""Whether the frame pointer is a function's own, where its runtime's conventions do not say.

A function that has left the frame pointer alone has its return address between sp and the frame that the
pointer does belong to. Following the pointer would skip callers. So it is followed only if no word there
points to code.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.walk.runtimes.choosing import Judge, first_that_holds
from pyunwind.walk.runtimes.phases import BODY, ENTERED, PUSHED, UNDECIDED

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.walk.runtimes.clues import Clues

MOST_FRAME_WORDS = 512
CALL_ALIGNMENT = 16
"""Of sp at a call, in the System V ABIs for x86."""
LATEST_PUSH = 8
"""In bytes from a function's start. At most an endbr64 comes before the frame pointer is pushed."""


def in_caller(clues: Clues) -> Ints:
    """Judge frames that are making a call."""
    below = clues.words_below_frame()
    is_near = (below >= 0) & (below <= MOST_FRAME_WORDS)
    frame, _, words = clues.slots(below * is_near)
    return np.where(is_near & ~clues.any_of(frame[clues.is_code(words, frame)]), BODY, UNDECIDED)


def in_leaf(clues: Clues) -> Ints:
    """Judge frames that were sampled or interrupted."""
    is_early = clues.pc - clues.start <= LATEST_PUSH
    phases = _leaf(clues, in_caller(clues), may_have_pushed=is_early)
    if clues.arch.pushes_return_address:
        # Where the heap is executable, as SBCL's is, any object on top would pass for a return address.
        entered = clues.take(rows := (phases == ENTERED).nonzero()[0])
        phases[rows[entered.is_unlisted(entered.stack_word(0))]] = UNDECIDED
    return phases


def in_framed_leaf(clues: Clues) -> Ints:
    """The same, in code that is known to keep a frame pointer if it has a frame."""
    return _leaf(clues, BODY, may_have_pushed=np.ones(len(clues), np.bool_))


def kept(exact: bool) -> Judge | int:
    """Return how to judge such code: at a pc, if `exact`, or else at a return address."""
    return in_framed_leaf if exact else BODY


def could_be_entered(clues: Clues) -> Flags:
    """Whether sp is aligned as it is just after a call that pushes."""
    is_aligned: Flags = (clues.sp + clues.arch.word_size) % CALL_ALIGNMENT == 0
    return is_aligned


def _leaf(clues: Clues, in_body: int | Ints, may_have_pushed: Flags) -> Ints:
    """In a prologue or an epilogue the frame pointer is the caller's."""
    link_register = clues.arch.link
    if clues.arch.pushes_return_address or link_register is None:
        # A code address on top is the return address, or an old one in a slot not yet written.
        is_entered = clues.is_code(clues.stack_word(0)) & could_be_entered(clues)
        is_pushed = may_have_pushed & clues.has_record_on_top()
        return first_that_holds((is_pushed, PUSHED), (is_entered, ENTERED), otherwise=in_body)
    # In the body the link register is as the record has it, or is left from one of the function's calls.
    link = clues.register(link_register)
    is_pushed = (clues.stack_word(0) == clues.frame_pointer) & (clues.stack_word(1) == link)
    is_in_body = (link == clues.frame_word(1)) | clues.holds(link - 1) | ~clues.is_code(link)
    return first_that_holds(
        (link == 0, UNDECIDED), (is_pushed, PUSHED), (is_in_body, in_body), otherwise=ENTERED
    )
