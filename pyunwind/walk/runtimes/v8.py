"""Whether a JavaScript function has its frame, told from V8's calling convention.

A caller pushes the arguments, the receiver and the return address. The callee pushes the frame pointer,
then the context, the function and the argument count. It leaves by taking the frame down with that count
in a register, and then drops the arguments: if there are more than it declares, with the return address
in another register meanwhile.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.rule import Method, Place, Rule

if TYPE_CHECKING:
    from pyunwind.arch.base import V8Layout
    from pyunwind.binary.module import Symbol
    from pyunwind.walk.runtimes.phases import Chooser, Leaf, Phases

INTERPRETED, BASELINE, MAGLEV, OPTIMIZED = "~", "^", "+", "*"
CONTEXT, FUNCTION, BYTECODE = -1, -2, -4
"""Words from the frame pointer."""
FIXED_WORDS = 3
MOST_ARGUMENTS = 32
LONGEST_CALL = 7
LONGEST_ENTRY_CHECK = 14
"""Optimized code begins by looking whether it has been discarded."""
LONGEST_PROLOGUE = 32
LARGEST_WITHOUT_CALLS = {MAGLEV: 224, OPTIMIZED: 176}
"""In bytes. Entry, exit and the check of the stack leave so small a function no room for a call."""


def rule(layout: V8Layout, phases: Phases, symbol: Symbol, address: int, exact: bool) -> Rule | Chooser:
    """Return the rule at a pc, if `exact`, or else at a return address."""
    tier, offset = symbol.name.partition(":")[2][:1], address - symbol.start
    if tier == BASELINE:  # One builtin makes its frame, and another, to which it jumps, takes it down.
        is_early = offset <= layout.baseline_call + LONGEST_CALL * (not exact)
        return phases.entered if is_early else phases.body
    if not exact:
        return phases.body
    if offset == 0:
        return phases.entered
    count, popped = layout.exits.get(tier, layout.exits[OPTIMIZED])
    is_leaf = symbol.end - symbol.start <= LARGEST_WITHOUT_CALLS.get(tier, 0)
    site = _Site(layout, phases, symbol.start, symbol.end, address, count, popped, is_leaf)
    return partial(_interpreted if tier == INTERPRETED else _optimized, site)


class _Site(NamedTuple):
    layout: V8Layout
    phases: Phases
    start: int
    end: int
    pc: int
    arguments: int
    popped: int
    """The registers that hold the count and the return address in an epilogue."""
    is_leaf: bool
    """Whether the function is sure to call no other."""

    def holds(self, address: int) -> bool:
        return self.start <= address < self.end


def _interpreted(site: _Site, leaf: Leaf) -> Rule | None:
    """The interpreter fills every slot of its frame, so none has an old return address."""
    phases = site.phases
    if leaf.is_code(leaf.stack_word(0)):
        return phases.entered
    if leaf.has_record_on_top():
        return phases.pushed
    # Versions count the arguments in words or in bytes.
    size, popped = leaf.register(site.arguments) or 0, leaf.register(site.popped) or 0
    if not 0 < size <= MOST_ARGUMENTS * phases.word or not leaf.is_code(popped):
        return phases.body
    if site.holds(popped):  # A callee has just returned here, or else the caller is this function too.
        return phases.body if site.pc - popped < LONGEST_PROLOGUE else None
    return phases.body if leaf.register(site.layout.bytecode) == leaf.frame_word(BYTECODE) else None


def _optimized(site: _Site, leaf: Leaf) -> Rule | None:
    phases, offset = site.phases, site.pc - site.start
    top = leaf.stack_word(0)
    if offset < LONGEST_PROLOGUE and leaf.register(site.layout.code_start) == site.start:
        if offset <= LONGEST_ENTRY_CHECK and leaf.is_code(top):
            return phases.entered
        if not _has_own_frame(site, leaf, top) or offset <= LONGEST_ENTRY_CHECK + 1:
            if leaf.has_record_on_top():
                return phases.pushed
            return phases.entered if leaf.is_code(top) else phases.body
    if (leaving := _leaving(site, leaf)) is None:
        return phases.body
    # Calls leave the same traces as an epilogue: old return addresses, and an argument count.
    return leaving if site.is_leaf else None


def _leaving(site: _Site, leaf: Leaf) -> Rule | None:
    """Return the rule in the epilogue, unless something shows that the frame is still there."""
    phases, count = site.phases, leaf.register(site.arguments) or 0
    if not 0 < count <= MOST_ARGUMENTS:
        return None
    top, popped = leaf.stack_word(0), leaf.register(site.popped) or 0

    def may_return_to(address: int) -> bool:
        # After a call, the function register may hold any callee, and so the caller too.
        return leaf.is_code(address) and not (site.is_leaf and _has_own_frame(site, leaf, address))

    if may_return_to(top) and (top == popped or _has_arguments(leaf, count)):
        return phases.entered
    if count == 1 or not may_return_to(popped):
        return None
    # Its own calls, and earlier calls of it, leave these return addresses in the register.
    caller = leaf.frame_word(1)
    if (site.holds(popped) or popped == caller) and not site.holds(caller):
        return None
    return Rule(Place(phases.sp), Place(site.popped), method=Method.STUB)


def _has_own_frame(site: _Site, leaf: Leaf, return_address: int) -> bool:
    """Whether the frame is sure to be this call's, and not that of a caller with `return_address`."""
    is_same_function = leaf.register(site.layout.function) == leaf.frame_word(FUNCTION)
    return is_same_function and not site.holds(return_address)


def _has_arguments(leaf: Leaf, count: int) -> bool:
    """Whether a receiver and arguments lie above the return address, and below the fixed part of a frame."""
    is_javascript = leaf.frame_word(CONTEXT) & 1  # Other frames have only a mark of their kind.
    if 1 + count + (FIXED_WORDS if is_javascript else 1) > leaf.words_below_frame():
        return False
    receiver, *arguments = (leaf.stack_word(1 + index) for index in range(count))
    return _is_object(receiver) and all(_is_object(word) or word & 0xFFFFFFFF == 0 for word in arguments)


def _is_object(word: int) -> bool:
    """A pointer into the heap is 1 more than aligned. A small integer is in the upper half of a word."""
    return word & 7 == 1 and 0 < word >> 32 < 1 << 15
