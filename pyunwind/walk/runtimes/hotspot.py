"""Whether a compiled Java method has its frame, under -XX:+PreserveFramePointer.

On x86-64, sp is a multiple of 16 except while the return address is on top. The entry, which may follow
constants and a check of the receiver's class, is aligned too. From there most methods touch the stack
(7 bytes) and push the frame pointer. One that makes no calls lowers sp (7 bytes), stores the frame pointer
(5), copies sp to it (3), and then raises it to the record.

Without that flag a method saves the frame pointer and does not set it, which `in_caller` looks out for.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.jit.hotspot_map import INTERPRETER, UNKNOWN_METHOD, is_method
from pyunwind.walk.runtimes import frame_pointer
from pyunwind.walk.runtimes.choosing import Judge, first_that_holds
from pyunwind.walk.runtimes.phases import BODY, ENTERED, PADDED, PUSHED, UNDECIDED, phases_of

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.jit.listing import Listing
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.walk.runtimes.clues import Clues

CONTINUATION_STUBS = "StubRoutines (continuation"
"""Since JDK 21. A virtual thread gets its frames back from the heap a few at a time, and the outermost so far
returns to one of these. The frame pointer leads from there to the carrier thread, past the rest."""
ALIGNMENT = 16
AFTER_LOWERING, AFTER_PUSH, AFTER_STORE, AFTER_COPY = 7, 8, 12, 15
"""Offsets from the entry."""
LATEST_ENTRY = 128
SMALL_METHOD = 160
"""In bytes. So little code has the smallest frame, in which no old return address can lie."""
RETURN_SLOTS = range(3, 16, 2)
"""In words from sp: where a method that makes no calls may have its return address."""
FIXED_FRAME_WORDS = 9
"""An interpreted frame has at least so many (interpreter_frame_initial_sp_offset in frame_x86.hpp)."""
SENDER_SP, FURTHEST_SENDER = -1, 1 << 16
"""The word at which such a frame, or that of the stub that calls Java, points a little up the stack."""
CALL_WRAPPER = -6
"""On x86-64 the stub has another such word here (entry_frame_call_wrapper_offset in frame_x86.hpp)."""
MONITORS_TOP = (-8, -9)
"""Up to JDK 8, and since: the word of an interpreted frame that points at itself, or at locks below it
(interpreter_frame_monitor_block_top_offset). Recent JDKs store it in words from the frame pointer."""


def wrote(listing: Listing) -> bool:
    return listing.has(f"{INTERPRETER}$")


def judge(arch: Arch, name: str, exact: bool) -> Judge | int:
    """The interpreter and the stubs keep a frame pointer whatever the flags."""
    if name != UNKNOWN_METHOD and not is_method(name):
        return frame_pointer.kept(exact)
    if not exact:
        return in_caller
    if not arch.has_hotspot_prologues:
        return _in_other_leaf
    return _in_unknown_leaf if name == UNKNOWN_METHOD else _in_leaf


def in_caller(clues: Clues) -> Ints:
    """The frame pointer is not the method's if it belongs to an interpreted frame that has made a call.

    The callee has then saved it beside its return address, below the fixed part of that frame.
    """
    phases = np.full(len(clues), BODY)
    below = clues.words_below_frame() - FIXED_FRAME_WORDS
    if len(large := (below > 0).nonzero()[0]):
        large = large[_points_up(clues.take(large), SENDER_SP)]
    if len(large) and clues.arch.has_hotspot_prologues:
        large = large[_has_fixed_part(clues.take(large))]
    if len(large):
        clues = clues.take(large)
        frame, index, words = clues.slots(below.take(large).clip(0, 16 * frame_pointer.MOST_FRAME_WORDS))
        is_saved = words == clues.frame_pointer.take(frame)
        frame, savers = frame[is_saved], clues.take(frame[is_saved])
        phases[large.take(frame[savers.is_code(savers.stack_word(index[is_saved] + 1))])] = UNDECIDED
    return phases


def _points_up(clues: Clues, index: int) -> Flags:
    distance = clues.frame_word(index) - clues.frame_pointer
    return (distance > 0) & (distance < FURTHEST_SENDER)


def _has_fixed_part(clues: Clues) -> Flags:
    """Whether a frame is the interpreter's or the call stub's, and not a method's with traces of those."""
    has_part, lowest = _points_up(clues, CALL_WRAPPER), -clues.words_below_frame()
    for index in MONITORS_TOP:
        word = clues.frame_word(index)
        for top in (word, (word - clues.frame_pointer) // clues.arch.word_size):
            has_part |= (lowest <= top) & (top <= index)
    return has_part


def _in_other_leaf(clues: Clues) -> Ints:
    phases = frame_pointer.in_framed_leaf(clues)
    return np.where(phases == BODY, in_caller(clues), phases)


def _in_unknown_leaf(clues: Clues) -> Ints:
    """Its entry may be anywhere, so any pc may be in its prologue, and none is sure to be."""
    clues.start, clues.end = clues.pc - ALIGNMENT, clues.pc + SMALL_METHOD
    phases = _in_leaf(clues)
    return np.where(phases == PUSHED, UNDECIDED, phases)


def _in_leaf(clues: Clues) -> Ints:
    offset, below = clues.pc - clues.start, clues.words_below_frame()
    step = np.where(offset < LATEST_ENTRY + ALIGNMENT, clues.pc % ALIGNMENT, 0)
    phases, is_unaligned = in_caller(clues), clues.sp % ALIGNMENT != 0
    is_lowering = (step == AFTER_LOWERING) | (step == AFTER_STORE) | ((step == AFTER_COPY) & (below == 0))
    if len(rows := (is_lowering & ~is_unaligned).nonzero()[0]):
        is_sure = (offset < ALIGNMENT) | (clues.end - clues.start <= SMALL_METHOD)
        phases[rows] = _lowering(clues.take(rows), step.take(rows), is_sure.take(rows), phases.take(rows))
    return first_that_holds(
        (is_unaligned & clues.is_code(clues.stack_word(0)), ENTERED),
        (~is_unaligned & (step == AFTER_PUSH) & clues.has_record_on_top(), PUSHED),
        otherwise=phases,
    )


def _lowering(clues: Clues, step: Ints, is_sure: Flags, in_body: Ints) -> Ints:
    """In the prologue of a method that makes no calls, the return address is the first above sp."""
    deeper, below = phases_of(clues.arch).deeper, clues.words_below_frame()
    cases = []
    for slot in RETURN_SLOTS:
        is_stored = (step != AFTER_STORE) | (clues.stack_word(slot - 1) == clues.frame_pointer)
        fits = ((step == AFTER_COPY) | (slot < below)) & is_stored & clues.is_code(clues.stack_word(slot))
        phase = np.where(step == AFTER_LOWERING, deeper(PADDED, slot), deeper(PUSHED, slot))
        cases.append((fits, np.where(is_sure, phase, UNDECIDED)))
    return first_that_holds(*cases, otherwise=in_body)
