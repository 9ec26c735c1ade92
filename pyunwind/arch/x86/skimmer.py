"""Skimming x86-64 code. Each pattern takes 7 ms to make, and so is made when first needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from pyunwind.arch.skimming import DISPATCHES, GOES_ON, IS_LOST, JUMPS, RETURNS, Leg
from pyunwind.arch.x86 import abi
from pyunwind.arch.x86 import opcodes as op
from pyunwind.arch.x86.encoding import BP, SP
from pyunwind.arch.x86.patterns import (
    STORE_AT_TOP,
    compiled,
    either,
    exactly,
    opcodes,
    operand_forms,
    operands,
    rex,
    run_of,
)

if TYPE_CHECKING:
    from re import Pattern


def _indirect(*operations: int) -> str:
    """DS is the prefix `notrack` here, and REPNE is `bnd`."""
    return f"{opcodes(op.DS, op.REPNE)}?{rex()}?{opcodes(op.INDIRECT)}{operands(operations)}"


BRANCH = opcodes(*op.JCC8) + ".", opcodes(*op.JCC) + "...."
ASSERTION = opcodes(*op.JCC8) + exactly(1, op.INT3)
"""A branch over a trap."""
JUMP = opcodes(op.JMP8) + ".", opcodes(op.JMP) + "...."
CALL = opcodes(op.CALL) + "...."
PREFIXED_CALL = either(exactly(op.ADDRESS_SIZE), r"\x66\x66\x48") + CALL
"""As linkers relax a call through the GOT, and as the psABI pads one of __tls_get_addr."""
RETURN = f"{exactly(op.REP)}?{opcodes(op.RET)}"
MOVE = either(
    f"{rex()}?{opcodes(*op.PUSH, *op.POP)}",
    r"\x48\x83[\xc4\xec\xe4].",  # add, sub or and rsp, imm8
    r"\x48\x81[\xc4\xec]....",  # add or sub rsp, imm32
    r"\x48[\x89\x8b][\xe5\xec]",  # mov between rsp and rbp
    r"\x48\x8d\x65.",  # lea rsp, [rbp + disp8]
    r"\x48\x8d\xa5....",  # lea rsp, [rbp + disp32]
    r"\x48\x8b\x24\x24",  # mov rsp, [rsp]
    r"\x48\x8b\x6d\x00",  # mov rbp, [rbp]
    opcodes(op.LEAVE),
    opcodes(op.PUSH_IMM8) + ".",
    opcodes(op.PUSH_IMM) + "....",
    _indirect(op.PUSH_RM),
    STORE_AT_TOP,
)
PUSH_RBP, POP_RBP = min(op.PUSH) + BP, min(op.POP) + BP
MOV_RBP_RSP = b"\x48\x89\xe5"
V8_MOV_RSP_RBP = b"\x48\x8b\xe5"
"""Assemblers choose the other encoding. V8's builtins are left out, for they make calls without a frame."""
ENDBR64 = b"\xf3\x0f\x1e\xfa"
TAKE_NEXT_BYTE = op.JCC8 | op.REX | {op.JMP8, op.PUSH_IMM8}

LONGEST_FUNCTION = 1 << 18
NEARBY, PAGE = 512, 4096
"""Most places are near their prologue. For the others, each page is searched once."""
LONGEST_LEG = 16384
"""The general reader is better at unrolled loops: their instructions share one search there."""
LONGEST_DELAY = 48
"""In bytes: how much gcc schedules between `push rbp` and `mov rbp, rsp`."""
FUNCTION_ALIGNMENT = 16
PROBES, PROBE_SIZE = 32, 2048
"""With frame pointers, over 20 of them find a prologue, and without, under 3."""


@cache
def _leg() -> Pattern[bytes]:
    """Its groups are numbered as the endings are."""
    call = either(CALL, _indirect(op.CALL_RM), PREFIXED_CALL)
    endings = call, either(RETURN, opcodes(op.RET_IMM16) + ".."), either(*JUMP), _indirect(op.JMP_RM)
    quiet = run_of((SP, BP), ASSERTION, *BRANCH)
    return compiled(f"{quiet}({MOVE}+)?{either(*map('({})'.format, endings))}?")


def _run_keeping_rbp(*jumps: str) -> str:
    """Match all that compilers write, but what may save or change rbp, and jumps that are not `jumps`."""
    single = opcodes(*(op.PUSH | op.POP) - {PUSH_RBP, POP_RBP}, op.RET, op.INT3, op.HLT)
    high = rex(op.REX_B) + opcodes(*op.PUSH, *op.POP)
    constants = opcodes(op.PUSH_IMM8) + ".", opcodes(op.PUSH_IMM) + "...."
    trap = f"{exactly(op.ADDRESS_SIZE)}?{opcodes(op.UD1)}{operands()}"
    rare = opcodes(op.UD2, op.SYSCALL), trap, exactly(op.REP, op.RET), PREFIXED_CALL, *constants
    return run_of((BP,), CALL, *jumps, single, high, _indirect(op.CALL_RM, op.JMP_RM, op.PUSH_RM), *rare)


@cache
def _up_to_change() -> Pattern[bytes]:
    return compiled(_run_keeping_rbp(*BRANCH, *JUMP))


@cache
def _up_to_jump() -> Pattern[bytes]:
    return compiled(f"{_run_keeping_rbp()}({either(*BRANCH, *JUMP)})?")


@cache
def _after_call() -> Pattern[bytes]:
    calls = [CALL, *(opcodes(op.INDIRECT) + form for form in operand_forms([op.CALL_RM]))]
    return compiled(either(*map("(?<={})".format, calls)))


def _target(jump: bytes, end: int) -> int:
    return end + int.from_bytes(jump[-1:] if len(jump) == 2 else jump[-4:], "little", signed=True)


class X86Skimmer:
    """See `Skimmer`. `is_in_step` tells whether an instruction starts at a position."""

    frame_pointer = abi.RBP

    def __init__(self, code: memoryview, is_in_step: Callable[[int], bool]) -> None:
        self._code, self._is_in_step = code, is_in_step
        self._last_in_page = cache(lambda end: self._last_body(end - PAGE, end))
        self._body_before_page = cache(self._search_pages)

    def has_records(self) -> bool:
        starts = (len(self._code) * index // PROBES for index in range(PROBES))
        return sum(MOV_RBP_RSP in bytes(self._code[at : at + PROBE_SIZE]) for at in starts) >= PROBES // 4

    def leg(self, start: int) -> Leg:
        match = _leg().match(self._code, start, start + LONGEST_LEG)
        assert match
        ending, end = match.lastindex or IS_LOST, match.end()
        following = _target(match[JUMPS], end) if ending == JUMPS else end
        return match[GOES_ON] or b"", ending, match.start(ending) if ending > GOES_ON else end, following

    def jumps(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        while (match := _up_to_jump().match(self._code, start, end)) and match[1]:
            start = match.end()
            yield start, _target(match[1], start)

    def follows_call(self, position: int) -> bool:
        return _after_call().match(self._code, position) is not None

    def body_before(self, position: int) -> int | None:
        found = self._last_body(position - NEARBY, position)
        if found is None:
            page = position - position % PAGE
            found = self._last_body(page, position) or self._body_before_page(page)
        return found

    def _last_body(self, start: int, end: int) -> int | None:
        """Return the last body that starts after `start`, and no later than `end`."""
        start = max(start - len(MOV_RBP_RSP) + 1, 0)
        found = self._code[start:end].tobytes().rfind(MOV_RBP_RSP)
        return None if found < 0 else start + found + len(MOV_RBP_RSP)

    def _search_pages(self, page: int) -> int | None:
        ends = range(page, max(page - LONGEST_FUNCTION, 0), -PAGE)
        return next(filter(None, map(self._last_in_page, ends)), None)

    def is_body(self, position: int) -> bool:
        """Code without a frame pointer also sets rbp to sp, and a stray byte may look like the push."""
        code, setting = self._code, position - len(MOV_RBP_RSP)
        if setting and code[setting - 1] == PUSH_RBP:
            return code[setting - 2] not in TAKE_NEXT_BYTE or self._is_in_step(setting - 1)
        entries = range(setting & -FUNCTION_ALIGNMENT, max(setting - LONGEST_DELAY, -1), -FUNCTION_ALIGNMENT)
        return any(self._leads_quietly(entry, setting) for entry in entries)

    def _leads_quietly(self, entry: int, setting: int) -> bool:
        """Whether a function starts with `push rbp`, and does nothing more to the stack before `setting`."""
        push = entry + len(ENDBR64) * (self._code[entry : entry + len(ENDBR64)] == ENDBR64)
        pushed, ending, between, _ = self.leg(push)
        if pushed != bytes([PUSH_RBP]) or ending != GOES_ON:
            return False
        moves, _, end, _ = self.leg(between)
        return end - len(moves) == setting

    def next_change(self, start: int) -> int:
        match = _up_to_change().match(self._code, start, start + LONGEST_FUNCTION)
        assert match
        return match.end()

    def exit_after(self, position: int) -> int | None:
        code = self._code
        if position >= len(code) or code[position] not in (POP_RBP, op.LEAVE):
            return None
        if code[position - len(V8_MOV_RSP_RBP) : position] == V8_MOV_RSP_RBP:
            return None
        if position + 1 < len(code) and code[position + 1] == op.RET:
            return position + 1
        moves, ending, last, _ = self.leg(position + 1)
        return last if not moves and ending in (RETURNS, JUMPS, DISPATCHES) else None
