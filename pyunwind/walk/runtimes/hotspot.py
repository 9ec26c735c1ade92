"""Whether a compiled Java method has its frame, on x86-64 under -XX:+PreserveFramePointer.

sp is a multiple of 16 except while the return address is on top. The entry, which may follow constants and
a check of the receiver's class, is aligned too. From there most methods touch the stack (7 bytes) and push
the frame pointer. One that makes no calls lowers sp (7 bytes), stores the frame pointer (5), copies sp
to it (3), and then raises it to the record.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from pyunwind.rule import Place, Rule

if TYPE_CHECKING:
    from pyunwind.binary.module import Symbol
    from pyunwind.walk.runtimes.phases import Chooser, Leaf, Phases

ALIGNMENT = 16
LOWERED, PUSHED, STORED, COPIED = 7, 8, 12, 15
"""Offsets from the entry."""
LATEST_ENTRY = 128
SMALL_METHOD = 160
"""In bytes. So little code has the smallest frame, in which no old return address can lie."""
RETURN_SLOTS = range(3, 16, 2)
"""In words from sp: where a method that makes no calls may have its return address."""


def is_method(symbol: Symbol) -> bool:
    """The JVM names a method as in "int java.lang.String.hashCode()"."""
    return symbol.name.endswith(")") and "." in symbol.name.partition("(")[0].partition(" ")[2]


def rule(phases: Phases, symbol: Symbol, pc: int) -> Chooser:
    """Return how to find the rule at a pc."""
    offset = pc - symbol.start
    step = pc % ALIGNMENT if offset < LATEST_ENTRY + ALIGNMENT else None
    return partial(_choose, phases, step, offset < ALIGNMENT or symbol.end - symbol.start <= SMALL_METHOD)


def _choose(phases: Phases, step: int | None, is_sure: bool, leaf: Leaf) -> Rule | None:
    """`step` is the offset from the entry, if the pc is in the prologue."""
    if leaf.sp % ALIGNMENT:
        return phases.entered if leaf.is_code(leaf.stack_word(0)) else phases.body
    if step == PUSHED and leaf.has_record_on_top():
        return phases.pushed
    below = leaf.words_below_frame()
    if step not in (LOWERED, STORED, COPIED) or (step == COPIED and below):
        return phases.body
    for slot in RETURN_SLOTS:
        if step != COPIED and slot >= below:
            break
        is_stored = step != STORED or leaf.stack_word(slot - 1) == leaf.frame_pointer
        if is_stored and leaf.is_code(leaf.stack_word(slot)):
            found = phases.padded if step == LOWERED else phases.pushed
            return found._replace(cfa=Place(phases.sp, phases.word * (slot + 1))) if is_sure else None
    return phases.body
