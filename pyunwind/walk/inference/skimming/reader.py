"""Rules from skimmed code.

From a pc, all paths leave the same frame. So one path is followed, to a return or to a call that is made
with a frame record. What it does to the frame on the way recurs in many functions, and is worked out once.
"""

from __future__ import annotations

from functools import cache, partial
from typing import TYPE_CHECKING

from pyunwind.arch import decoder_for
from pyunwind.arch.skimming import CALLS, DISPATCHES, GOES_ON, IS_LOST, JUMPS, RETURNS
from pyunwind.arch.steps import RETURN, TARGET, load, move
from pyunwind.walk.inference.skimming.records import FrameRecords
from pyunwind.walk.inference.state import Caller, State

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.arch.skimming import Skimmer
    from pyunwind.rule import Rule
    from pyunwind.walk.inference.code import Code

MAX_LEGS = 200
"""How many are followed for one pc."""


class SkimReader:
    """Reads the segment that starts at the address `origin`. Its rules restore only the frame pointer."""

    def __init__(self, code: Code, skimmer: Skimmer, origin: int) -> None:
        self._code, self._skimmer, self._origin = code, skimmer, origin
        self._records = FrameRecords(skimmer)
        self._rule_after = cache(partial(_rule_after, code.arch, skimmer.frame_pointer))
        self._framed = self._rule_after(b"", CALLS)

    def at_return_address(self, address: int) -> Rule | None:
        position = address - self._origin
        is_framed = self._skimmer.follows_call(position) and self._records.has_record(position)
        return self._framed if is_framed else None

    def at_pc(self, pc: int) -> Rule | None:
        skimmer, seen = self._skimmer, set()
        waiting = [(pc - self._origin, b"")]
        passed: list[tuple[int, int, bytes]] = []
        """Quiet runs, whose branches are looked for only when the straight way has failed."""
        while (waiting or passed) and len(seen) < MAX_LEGS:
            if not waiting:
                start, end, before = passed.pop()
                waiting = [(target, before) for _, target in skimmer.jumps(start, end)]
                continue
            start, before = waiting.pop()
            if start in seen or start < 0:
                continue
            seen.add(start)
            own, ending, last, following = skimmer.leg(start)
            if ending == DISPATCHES:
                ending, following = self._computed_jump(pc, last)
            if ending in (JUMPS, GOES_ON):
                waiting.append((following, before + own))
            elif ending == RETURNS or (ending == CALLS and self._records.has_record(following)):
                rule = self._rule_after(before + own, ending)
                if rule:
                    return rule
            passed.append((start, last - len(own), before))
        return None

    def _computed_jump(self, pc: int, position: int) -> tuple[int, int]:
        """Tell what it comes to: a return, if it is a tail call, or a jump to a case of a switch."""
        address, decoder = position + self._origin, self._code.decoder
        if self._code.in_plt(pc):  # It may have pushed arguments for the loader.
            return IS_LOST, position
        if self._records.is_exit(position) or any(step.flow == RETURN for step in decoder.decode(address)):
            return RETURNS, position
        case = decoder.case_of_switch(address)
        return (IS_LOST, position) if case is None else (JUMPS, case - self._origin)


def _rule_after(arch: Arch, fp: int, moves: bytes, ending: int) -> Rule | None:
    """Return the rule at the start of `moves`, which lead to a return or to a call with a frame record."""
    decoder = decoder_for(arch, lambda at, size: memoryview(moves)[at : at + size])
    assert decoder
    state, at, word = State.initial(arch.sp, (fp,)), 0, arch.word_size
    while at < len(moves):
        (step,) = decoder.decode(at)
        state.apply(step.effects, at)
        at = step.next
    if ending == CALLS:
        state.apply([move(arch.sp, fp, word), load(fp, fp, 0)], at)
    state.apply(decoder.returning()[0].effects, at)
    sp, frame, target = (state.registers.get(register, ()) for register in (arch.sp, fp, TARGET))
    # Quiet instructions may have changed any other register, so only the stack itself is believed.
    base, top, *loads = sp
    is_plain = base >= 0 and not loads and top >= word and target == (base, top - word, 0)
    # Frameless code that raises sp may have moved its return address up, as V8 does for a tail call.
    is_frameless = frame == (fp, 0) and sp == (arch.sp, word)
    if is_plain and (is_frameless or frame == (base, top - 2 * word, 0)):
        return Caller({arch.sp: sp, fp: frame, TARGET: target}).rule(arch)
    return None
