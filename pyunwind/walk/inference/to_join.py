"""Reading on from code that only a computed jump leads to, such as an interpreter's.

Its returns may all lie beyond further computed jumps. But it soon joins code that the function's entry leads
to, or dispatches again, and in both places the frame is known.
"""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

from pyunwind.arch.steps import COMPUTED, RETURN, TARGET, Step, Steps, load, lose, move, writes
from pyunwind.walk.inference.to_return import Calls, ReturnFinder

if TYPE_CHECKING:
    from pyunwind.walk.inference.code import Code
    from pyunwind.walk.inference.from_entry import FunctionFrames
    from pyunwind.walk.inference.state import State, SymbolicCaller

LONGEST_EPILOGUE = 32


class JoinFinder(ReturnFinder):
    """Unless `is_bounded` by a symbol, the function's extent may also hold leaves that follow it."""

    def __init__(self, code: Code, frames: FunctionFrames, *, is_bounded: bool) -> None:
        super().__init__(code)
        self._frames = frames
        self._is_bounded = is_bounded

    def _steps(self, address: int) -> Steps:
        caller = self._frames.at_dispatch if self._is_dispatch(address) else self._frames.at_join(address)
        return self._leaving(caller) if caller else self.code.steps(address)

    def _first_steps(self, pc: int) -> Steps:
        return self._steps(pc) if self._is_dispatch(pc) else super()._first_steps(pc)

    def _is_dispatch(self, address: int) -> bool:
        return address in self._frames.extent and any(s.flow == COMPUTED for s in self.code.steps(address))

    def _leaving(self, caller: SymbolicCaller) -> Steps:
        """Make up an instruction that takes down a frame and returns."""
        sp, terms = self.arch.sp, caller.registers
        base, effects = terms[sp][0], []
        for register in sorted({TARGET, sp, *self.preserved}, key=lambda r: (r == base, r != TARGET)):
            term = terms.get(register)
            if term and (term[0] in (base, register) or register == TARGET):
                effects.append((move if len(term) == 2 else load)(register, term[0], term[1]))
            else:
                effects.append(lose(register))
        return (Step(effects, RETURN),)

    def _checked(self, state: State, calls: Calls, address: int) -> SymbolicCaller | None:
        """A computed jump after an epilogue is a tail call, whether that came before the start or after."""
        if self._is_dispatch(address) and (dispatch := self._frames.at_dispatch):
            sp, before = self.arch.sp, islice(self.code.run_before(address), LONGEST_EPILOGUE)
            if state.registers[sp] != dispatch.registers[sp] or any(writes(step, sp) for _, step in before):
                return None
            if not (calls or self._is_bounded):
                return None
        return super()._checked(state, calls, address)
