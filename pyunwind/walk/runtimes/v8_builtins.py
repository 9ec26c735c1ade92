"""Reading V8's builtins, which lie in its executable and have no tables.

Unlike the ABI's functions, they add and drop arguments under their return address.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from pyunwind.arch.steps import TARGET, Step, lose, move
from pyunwind.tables.terms import Term, shifted
from pyunwind.walk.inference.code import Code
from pyunwind.walk.inference.frame_reader import FrameReader
from pyunwind.walk.inference.from_entry import FunctionFrames
from pyunwind.walk.inference.state import Caller, State
from pyunwind.walk.inference.to_return import ReturnFinder

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.walk.inference.blocks import Block


def _is_builtin(code: Code, address: int) -> bool:
    symbol = code.symbol(address)
    return symbol is not None and symbol.name.startswith("Builtins_")


def _lowest_sp(arch: Arch, registers: Mapping[int, Term]) -> Term:
    """Take a caller's sp to be just above the return address, which is enough if it has a frame pointer."""
    target = registers[TARGET]
    return shifted(target[:-1], arch.word_size) if len(target) > 2 else (arch.sp, 0)


class V8Code(Code):
    """Code that may hold builtins."""

    def is_tail_call(self, jump: Step, address: int) -> bool:
        """V8 has one register for the address of the code that it calls, and another for a switch."""
        v8 = self.arch.v8
        enters = v8 and move(TARGET, v8.code_start) in jump.effects and _is_builtin(self, address)
        return bool(enters) or super().is_tail_call(jump, address)

    def return_from(self, call: Step, state: State) -> None:
        super().return_from(call, state)
        if _is_builtin(self, call.next - 1):
            state.apply([lose(state.sp)], call.next)


class _BuiltinFrames(FunctionFrames):
    def _is_function(self, blocks: dict[int, Block]) -> bool:
        return True

    def _can_return(self, state: State) -> bool:
        """Some are jumped to, to take down the frame of a function."""
        target = state.registers.get(TARGET)
        return target is None or target[0] < 0 or target == self.target

    def _completed(self, registers: dict[int, Term], base: int) -> Caller | None:
        arch = self.arch
        if TARGET not in registers:
            if base == arch.sp:
                return None
            # It has dropped its return address, and so stands in for the function that called it.
            registers[TARGET] = (base, arch.word_size, 0)
        elif arch.sp in registers and registers[arch.sp][-1] >= 0:
            return Caller(registers)
        return Caller({**registers, arch.sp: _lowest_sp(arch, registers)})


class _V8Returns(ReturnFinder):
    def _callers_sp(self, state: State, address: int) -> Term:
        sp, target = state.registers[state.sp], state.registers.get(TARGET)
        if sp[0] < 0 and target and len(target) <= 3 and _is_builtin(self.code, address):
            return _lowest_sp(self.arch, state.registers)
        return sp


class V8Reader(FrameReader):
    """Reads a builtin from its entry, and other functions as usual."""

    return_finder = _V8Returns

    def _reads_from_entry_first(self, entry: int, end: int) -> bool:
        return _is_builtin(self.code, entry) or super()._reads_from_entry_first(entry, end)

    def _read_function(self, entry: int, end: int) -> FunctionFrames:
        frames = _BuiltinFrames if _is_builtin(self.code, entry) else FunctionFrames
        return frames(self.code, entry, end)
