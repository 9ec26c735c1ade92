"""Skimming x86-64 code."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from pyunwind.arch.skimming import DISPATCHES, GOES_ON, IS_LOST, JUMPS, RETURNS, Leg
from pyunwind.arch.x86 import abi
from pyunwind.arch.x86.patterns import (
    BP,
    REX,
    SP,
    STORE_AT_TOP,
    compiled,
    either,
    one_of,
    operand_forms,
    operands,
    run_of,
)

if TYPE_CHECKING:
    from re import Pattern

BRANCH = r"[\x70-\x7f].", r"\x0f[\x80-\x8f]...."
JUMP = r"\xeb.", r"\xe9...."
PREFIXED_CALL = r"(?:\x67|\x66\x66\x48)\xe8...."
"""As linkers relax a call through the GOT, and as the psABI pads one of __tls_get_addr."""
CALL = either(r"\xe8....", rf"\x3e?{REX}?\xff{operands((2,))}", PREFIXED_CALL)
COMPUTED_JUMP = rf"[\x3e\xf2]?{REX}?\xff{operands((4,))}"
RETURN = either(r"\xf3?\xc3", r"\xc2..")
MOVE = either(
    r"\x41?[\x50-\x5f]",  # push, pop
    r"\x48\x83[\xc4\xec\xe4].",  # add, sub or and rsp, imm8
    r"\x48\x81[\xc4\xec]....",
    r"\x48[\x89\x8b][\xe5\xec]",  # mov between rsp and rbp
    r"\x48\x8d\x65.",  # lea rsp, [rbp + disp8]
    r"\x48\x8d\xa5....",
    r"\xc9",  # leave
    r"\x48\x8b\x24\x24",  # mov rsp, [rsp]
    r"\x48\x8b\x6d\x00",  # mov rbp, [rbp]
    r"\x6a.",  # push imm8
    r"\x68....",
    rf"{REX}?\xff{operands((6,))}",  # push r/m
    STORE_AT_TOP,
)
PUSH_RBP, POP_RBP, LEAVE = b"\x55", b"\x5d", b"\xc9"
MOV_RBP_RSP = b"\x48\x89\xe5"
V8_MOV_RSP_RBP = b"\x48\x8b\xe5"
"""Assemblers choose the other encoding. V8's builtins also make calls without a frame."""
END_BRANCH = b"\xf3\x0f\x1e\xfa"
LONGEST_FUNCTION = 1 << 18
LONGEST_DELAY = 48
"""In bytes: how much gcc schedules between `push rbp` and `mov rbp, rsp`."""
FUNCTION_ALIGNMENT = 16

_AFTER_CALL = compiled(either(r"(?<=\xe8....)", *(rf"(?<=\xff{form})" for form in operand_forms([2]))))


@cache
def _leg() -> Pattern[bytes]:
    """Its groups are numbered as the endings are."""
    quiet = run_of((SP, BP), *BRANCH)
    return compiled(f"{quiet}({MOVE}+)?(?:({CALL})|({RETURN})|({either(*JUMP)})|({COMPUTED_JUMP}))?")


def _all_but(*others: str) -> str:
    """Match `others`, and the rest of what a compiler writes, but jumps and what may change or save rbp."""
    single = one_of({*range(0x50, 0x60), 0xC3, 0xCC, 0xF4} - {*PUSH_RBP, *POP_RBP})
    stack = single, r"\x41[\x50-\x5f]", r"\x6a.", rf"\x3e?{REX}?\xff{operands((2, 4, 6))}"
    rare = r"\x0f[\x05\x0b]", r"\x67?\x0f\xb9" + operands(), r"\xf3\xc3", PREFIXED_CALL
    return run_of((BP,), r"[\xe8\x68]....", *others, *stack, *rare)


@cache
def _up_to_change() -> Pattern[bytes]:
    return compiled(_all_but(*BRANCH, *JUMP))


@cache
def _up_to_jump() -> Pattern[bytes]:
    return compiled(f"{_all_but()}({either(*BRANCH, *JUMP)})?")


def _target(jump: bytes, end: int) -> int:
    return end + int.from_bytes(jump[-1:] if len(jump) == 2 else jump[-4:], "little", signed=True)


class X86Skimmer:
    frame_pointer = abi.RBP

    def __init__(self, code: memoryview) -> None:
        self._code = code
        self._match_leg = _leg().match

    def leg(self, start: int) -> Leg:
        match = self._match_leg(self._code, start, start + LONGEST_FUNCTION)
        assert match
        ending, end = match.lastindex or IS_LOST, match.end()
        following = _target(match[JUMPS], end) if ending == JUMPS else end
        return match[1] or b"", ending, match.start(ending) if ending > GOES_ON else end, following

    def jumps(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        while (match := _up_to_jump().match(self._code, start, end)) and match[1]:
            start = match.end()
            yield start, _target(match[1], start)

    def follows_call(self, position: int) -> bool:
        return _AFTER_CALL.match(self._code, position) is not None

    def body_before(self, position: int) -> int | None:
        for reach in (512, 4096, 32768, LONGEST_FUNCTION):
            start = max(position - reach, 0)
            if (found := self._code[start:position].tobytes().rfind(MOV_RBP_RSP)) >= 0:
                return start + found + len(MOV_RBP_RSP)
        return None

    def is_body(self, position: int) -> bool:
        code, setting = self._code, position - len(MOV_RBP_RSP)
        if code[setting - 1 : setting] == PUSH_RBP:
            return True
        # A stray byte may pass for the push, so one that stands apart is believed only at an entry.
        for entry in range(
            setting & -FUNCTION_ALIGNMENT, max(setting - LONGEST_DELAY, -1), -FUNCTION_ALIGNMENT
        ):
            push = entry + len(END_BRANCH) * (code[entry : entry + len(END_BRANCH)] == END_BRANCH)
            pushed, _, between, _ = self.leg(push)
            if pushed == PUSH_RBP:
                moves, _, end, _ = self.leg(between)
                if end - len(moves) == setting:
                    return True
        return False

    def next_change(self, start: int) -> int:
        match = _up_to_change().match(self._code, start, start + LONGEST_FUNCTION)
        assert match
        return match.end()

    def exit_after(self, position: int) -> Leg | None:
        if self._code[position : position + 1] not in (POP_RBP, LEAVE):
            return None
        if self._code[position - len(V8_MOV_RSP_RBP) : position] == V8_MOV_RSP_RBP:
            return None
        leg = self.leg(position + 1)
        return leg if not leg[0] and leg[1] in (RETURNS, JUMPS, DISPATCHES) else None
