"""Whether one of V8's builtins has its frame, from what it does next, which is far less than all of it.

V8 walks its stacks by frame pointer, so a builtin builds a frame before all but a few kinds of call.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from pyunwind.arch.skimming import CALLS, RETURNS
from pyunwind.arch.steps import TARGET, load, move, store, writes
from pyunwind.walk.inference.state import SymbolicCaller

if TYPE_CHECKING:
    from pyunwind.rule import Rule
    from pyunwind.walk.inference.skimming.paths import Paths


class Lookahead:
    """`needs_frame` tells whether the call that returns to an address is only made with a frame."""

    def __init__(self, paths: Paths, needs_frame: Callable[[int], bool]) -> None:
        self._paths, self._needs_frame = paths, cache(needs_frame)
        arch = paths.code.arch
        sp, fp, word = arch.sp, paths.skimmer.frame_pointer, arch.word_size
        self._entered = self._entered_after(0)
        self._pushed = SymbolicCaller({sp: (sp, 2 * word), TARGET: (sp, word, 0), fp: (sp, 0, 0)}).rule(arch)
        self._framed = SymbolicCaller({sp: (fp, 2 * word), TARGET: (fp, word, 0), fp: (fp, 0, 0)}).rule(arch)
        self._shown_by, self._from = cache(self._judge), cache(self._follow)

    def rule(self, address: int, exact: bool) -> Rule | None:
        """Return the rule at a pc, if `exact`, or else at a return address."""
        if not exact and self._needs_frame(address):
            return self._framed
        position = address - self._paths.origin
        quiet_end = self._paths.quiet_end(position)
        if quiet_end == position and (rule := self._before_tail_call(address)):
            return rule
        return self._from(quiet_end) or self._from(position)

    def _entered_after(self, dropped: int) -> Rule:
        arch, fp = self._paths.code.arch, self._paths.skimmer.frame_pointer
        sp, top = arch.sp, dropped + arch.word_size
        return SymbolicCaller({sp: (sp, top), TARGET: (sp, dropped, 0), fp: (fp, 0)}).rule(arch)

    def _before_tail_call(self, address: int) -> Rule | None:
        """It raises sp last of all. Any earlier, its return address may have yet to be moved up there."""
        code = self._paths.code
        for step in code.steps(address):
            dropped = step.effects[0][3] if step.effects else 0
            if dropped > 0 and list(step.effects) == [move(code.arch.sp, code.arch.sp, dropped)]:
                is_last = self._from(step.next - self._paths.origin) is self._entered
                return self._entered_after(dropped) if is_last else None
        return None

    def _follow(self, position: int) -> Rule | None:
        origin = self._paths.origin
        for moves, ending, _, following in self._paths.legs(position, past_calls=True):
            sets_frame_pointer, rule = self._shown_by(moves)
            if ending == CALLS and not sets_frame_pointer and self._needs_frame(origin + following):
                return self._framed
            if rule or (ending == RETURNS and not moves):
                return rule or self._entered
        return None

    def _judge(self, moves: bytes) -> tuple[bool, Rule | None]:
        """Return whether they change the frame pointer, and what the first change shows of their start."""
        arch, fp = self._paths.code.arch, self._paths.skimmer.frame_pointer
        steps = self._paths.steps_of(moves)
        first = next((index for index, step in enumerate(steps) if writes(step, fp)), len(steps))
        effects = {effect for step in steps[: first + 1] for effect in step.effects}
        # It takes its frame down in one way for a return, and in another for a tail call.
        if move(arch.sp, fp) in effects or load(fp, fp, 0) in effects:
            return True, self._framed
        if first == len(steps):
            return False, None
        if first == 0:
            return True, self._pushed
        is_prologue = first == 1 and {store(fp, arch.sp, -arch.word_size), move(fp, arch.sp)} <= effects
        return True, self._entered if is_prologue else None
