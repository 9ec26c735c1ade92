"""Whether a JavaScript function has its frame, told from V8's calling convention.

A caller pushes the arguments, the receiver and the return address. The callee pushes the frame pointer,
then the context, the function and the argument count. It leaves by taking the frame down with that count
in a register, and then drops the arguments: if there are more than it declares, with the return address
in another register meanwhile.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.walk.runtimes import frame_pointer
from pyunwind.walk.runtimes.choosing import Judge, first_that_holds
from pyunwind.walk.runtimes.phases import BODY, ENTERED, PUSHED, UNDECIDED, phases_of

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.arch.base import V8Layout
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.walk.runtimes.clues import Clues

FUNCTIONS = ("JS:", "LazyCompile:", "Function:", "Script:", "Eval:")
PREFIXES = (*FUNCTIONS, "Builtin:", "BytecodeHandler:", "Handler:", "Stub:", "RegExp:", "RegExp.")
"""How V8 begins a name (its log.cc). A function's goes on with its tier's mark."""
INTERPRETED, BASELINE, MAGLEV, OPTIMIZED = "~", "^", "+", "*"
ENTERED_IN_LOOP = "o"
"""Comes before the mark of code that takes over an interpreted frame, and so has no prologue."""
WEBASSEMBLY_TIERS = ("-liftoff", "-turbofan")
CONTEXT, FUNCTION, BYTECODE = -1, -2, -4
"""Words from the frame pointer."""
FIXED_WORDS = 3
MOST_ARGUMENTS = 32
LONGEST_CALL = 7
LONGEST_ENTRY_CHECK = 14
"""Optimized code begins by looking whether it has been discarded."""
LONGEST_PROLOGUE = 32
LARGEST_WITHOUT_CALLS = {MAGLEV: 192, OPTIMIZED: 160}
"""In bytes. Entry, exit and the check of the stack leave so small a function no room for a call."""
LARGEST_WITHOUT_SPILLS = {MAGLEV: 288, OPTIMIZED: 176}
"""So small a function has no unwritten slots, in which an old return address could lie under arguments."""


def judge(arch: Arch, name: str, offset: int, exact: bool) -> Judge | int:
    """Return how to find the phase at a pc, if `exact`, or else at a return address."""
    marks = name.partition(":")[2] if name.startswith(FUNCTIONS) else ""
    is_script = name.startswith(FUNCTIONS) and not name.endswith(WEBASSEMBLY_TIERS)
    tier = marks[1:2] if marks[:2] in (ENTERED_IN_LOOP + MAGLEV, ENTERED_IN_LOOP + OPTIMIZED) else marks[:1]
    if arch.v8 and tier == BASELINE:  # One builtin makes its frame, and another takes it down.
        return ENTERED if offset <= arch.v8.baseline_call + LONGEST_CALL * (not exact) else BODY
    if not exact:
        return BODY
    if offset == 0:
        return ENTERED
    if arch.v8 and is_script:
        return _interpreted if tier == INTERPRETED else _OPTIMIZED.get(tier, _OPTIMIZED[None])
    if not arch.pushes_return_address:
        return frame_pointer.in_framed_leaf
    return _regular_expression if name.startswith("RegExp") else _stub


def _stub(clues: Clues) -> Ints:
    """V8 does not align sp, so a code address on top may be the return address or an old one."""
    is_doubtful = clues.is_code(clues.stack_word(0))
    return first_that_holds((clues.has_record_on_top(), PUSHED), (is_doubtful, UNDECIDED), otherwise=BODY)


def _regular_expression(clues: Clues) -> Ints:
    """It is called as a C function is."""
    phases = _stub(clues)
    return np.where((phases == UNDECIDED) & ~frame_pointer.could_be_entered(clues), BODY, phases)


def _layout(clues: Clues) -> V8Layout:
    assert clues.arch.v8
    return clues.arch.v8


def _interpreted(clues: Clues) -> Ints:
    """The interpreter fills every slot of its frame, so none has an old return address."""
    layout = _layout(clues)
    # Versions count the arguments in words or in bytes.
    size, popped = map(clues.register, layout.exits[INTERPRETED])
    may_be_leaving = (size > 0) & (size <= MOST_ARGUMENTS * clues.arch.word_size) & clues.is_code(popped)
    # If it points here, a callee has just returned, or else the caller is this function too.
    has_frame = np.where(
        clues.holds(popped),
        clues.pc - popped < LONGEST_PROLOGUE,
        clues.register(layout.bytecode) == clues.frame_word(BYTECODE),
    )
    return first_that_holds(
        (clues.is_code(clues.stack_word(0)), ENTERED),
        (clues.has_record_on_top(), PUSHED),
        (may_be_leaving & ~has_frame, UNDECIDED),
        otherwise=BODY,
    )


def _optimized(tier: str | None, clues: Clues) -> Ints:
    layout, offset, top = _layout(clues), clues.pc - clues.start, clues.stack_word(0)
    is_return_address = clues.is_code(top)
    is_entering = (offset < LONGEST_PROLOGUE) & (clues.register(layout.code_start) == clues.start)
    may_lack_frame = is_entering & (~_has_own_frame(clues, top) | (offset <= LONGEST_ENTRY_CHECK + 1))
    return first_that_holds(
        (is_entering & (offset <= LONGEST_ENTRY_CHECK) & is_return_address, ENTERED),
        (may_lack_frame & clues.has_record_on_top(), PUSHED),
        (may_lack_frame, np.where(is_return_address, ENTERED, BODY)),
        otherwise=_leaving(tier, clues, top, is_return_address),
    )


_OPTIMIZED = {tier: partial(_optimized, tier) for tier in (MAGLEV, OPTIMIZED, None)}


def _leaving(tier: str | None, clues: Clues, top: Ints, top_is_code: Flags) -> Ints:
    """Return the phase of the epilogue, unless something shows that the frame is still there.

    Calls leave the same traces as an epilogue: old return addresses, and an argument count.
    """
    counter, holder = _layout(clues).exits[tier or OPTIMIZED]
    count, popped, size = clues.register(counter), clues.register(holder), clues.end - clues.start
    is_counted = (count > 0) & (count <= MOST_ARGUMENTS)
    is_small = size <= LARGEST_WITHOUT_SPILLS.get(tier or "", 0)
    is_leaf = size <= LARGEST_WITHOUT_CALLS.get(tier or "", 0)
    # After a call, the function register may hold any callee, and so the caller too.
    may_be_top = is_counted & top_is_code & ~(is_leaf & _has_own_frame(clues, top))
    may_be_top &= (top == popped) | _has_arguments(clues, count * may_be_top)
    may_be_popped = is_counted & (count > 1) & clues.is_code(popped)
    may_be_popped &= ~(is_leaf & _has_own_frame(clues, popped))
    # Its own calls, and earlier calls of it, leave these return addresses in the register.
    caller = clues.frame_word(1)
    may_be_popped &= ~(clues.holds(popped) | (popped == caller)) | clues.holds(caller)
    return first_that_holds(
        (may_be_top, np.where(is_small, ENTERED, UNDECIDED)),
        (may_be_popped, np.where(is_leaf, phases_of(clues.arch).popped_into(holder), UNDECIDED)),
        otherwise=BODY,
    )


def _has_own_frame(clues: Clues, return_address: Ints) -> Flags:
    """Whether the frame is sure to be this call's, and not that of a caller with `return_address`."""
    is_same_function: Flags = clues.register(_layout(clues).function) == clues.frame_word(FUNCTION)
    return is_same_function & ~clues.holds(return_address)


def _has_arguments(clues: Clues, count: Ints) -> Flags:
    """Whether a receiver and arguments lie above the return address, and below the fixed part of a frame."""
    is_javascript = clues.frame_word(CONTEXT) & 1  # Other frames have only a mark of their kind.
    fits: Flags = 1 + count + np.where(is_javascript, FIXED_WORDS, 1) <= clues.words_below_frame()
    frame, index, words = clues.slots((1 + count) * (count > 0))
    # A pointer into the heap is 1 more than aligned. A small integer is in the upper half of a word.
    is_object = ((words & 7) == 1) & ((words >> 32) > 0) & ((words >> 32) < (1 << 15))
    is_value = is_object | ((index > 1) & ((words & 0xFFFFFFFF) == 0))
    return fits & ~clues.any_of(frame[(index > 0) & ~is_value])
