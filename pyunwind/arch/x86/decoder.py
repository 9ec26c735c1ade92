"""x86 and x86-64 instructions. Intel SDM volume 2, chapter 2 and appendix A."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyunwind.arch.steps import (
    COMPUTED,
    COMPUTED_JUMP,
    POPPED,
    SCRATCH,
    TARGET,
    ZERO,
    Decoder,
    Effect,
    Step,
    Steps,
    add,
    call,
    go,
    load,
    lose,
    move,
    return_to,
    store,
)
from pyunwind.arch.x86 import abi
from pyunwind.arch.x86 import opcodes as op
from pyunwind.arch.x86.calls import X86CallSites
from pyunwind.arch.x86.encoding import BP, LONGEST_INSTRUCTION, RIP, Instruction, parse
from pyunwind.arch.x86.jump_tables import case_of_switch

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.arch.skimming import Skimmer
    from pyunwind.arch.steps import Read

AX, CX, DX, BX = range(4)
"""As they are encoded."""
ADDS_OR_SUBTRACTS = op.arithmetic(op.TO_RM, op.TO_REG, operations=(op.ADD, op.SUB))
TRANSFERS = {op.MOV_TO_RM: store, op.MOV_TO_REG: load, op.LEA: move}
REMEMBERED_INSTRUCTIONS = 50_000
LONGEST_IDLE_RUN = 1 << 16
STARTS_VECTOR = re.compile(
    rb"[\xc4\xc5\x62]|[\x66\xf2\xf3]?[\x40-\x4f]?\x0f[\x10-\x17\x28\x29\x38\x3a\x51-\x7f\xd0-\xfe]"
)
"""VEX, EVEX or SSE. Code that has none is spared the making of the whole pattern."""


class X86Decoder(Decoder):
    sizes = (5, 2, 3, 6, 7, 4, 8)
    reads_backwards = False
    call_alignment = 16

    def __init__(self, arch: Arch, read: Read) -> None:
        super().__init__(arch, read)
        self.word = arch.word_size
        if self.word == 8:
            low = (abi.RAX, abi.RCX, abi.RDX, abi.RBX, abi.RSP, abi.RBP, abi.RSI)
            self.registers = (*low, abi.RDI, *range(8, 16))
            self.preserved = (abi.RBX, abi.RBP, 12, 13, 14, 15)
            self.keeps_sp_aligned = True
        else:
            self.registers = tuple(range(8))
            self.preserved = (abi.EBX, abi.EBP, abi.ESI, abi.EDI)
        # The index of the relocation, and the link map.
        self.resolver_arguments = (move(arch.sp, arch.sp, 2 * self.word),)
        self._straight: dict[bytes, Sequence[Effect]] = {}
        """What the instructions do that lead on to the next. Most of them recur."""
        self._size_guesses: dict[bytes, int] = {}

    def call_sites(self, start: int, size: int) -> X86CallSites:
        return X86CallSites(self.read(start, size), pushes_arguments=self.word == 4)

    def case_of_switch(self, jump: int) -> int | None:
        return case_of_switch(self.read, jump) if self.word == 8 else None

    def skimmer(self, code: memoryview) -> Skimmer | None:
        from pyunwind.arch.x86.skimmer import X86Skimmer

        within = X86Decoder(self.arch, lambda position, size: code[position : position + size])
        return X86Skimmer(code, within.is_in_step) if self.word == 8 else None

    def past_idle(self, address: int) -> int:
        code = self.read(address, LONGEST_IDLE_RUN)
        if self.word == 4 or not STARTS_VECTOR.match(code):
            return address
        from pyunwind.arch.x86.patterns import idle_run

        match = idle_run().match(code)
        assert match
        return address + match.end()

    def returning(self) -> Steps:
        return return_to(SCRATCH, *self._pop(SCRATCH))

    def size(self, address: int) -> int:
        instruction = parse(bytes(self.read(address, LONGEST_INSTRUCTION)), self.word)
        return instruction.size if instruction else 1

    def pops_return_address(self, address: int) -> bool:
        instruction = parse(bytes(self.read(address, LONGEST_INSTRUCTION)), self.word)
        return instruction is not None and instruction.opcode in (op.RET, op.RET_IMM16)

    def decode(self, address: int) -> Steps:
        code = bytes(self.read(address, LONGEST_INSTRUCTION))
        # No instruction is the start of another, so a wrong guess of the size finds nothing.
        size = self._size_guesses.get(code[:3], 0)
        if (known := self._straight.get(code[:size])) is not None and size <= len(code):
            return go(address + size, *known)
        instruction = parse(code, self.word)
        if instruction is None or instruction.opcode in op.TRAPS:
            return ()
        opcode, following = instruction.opcode, address + instruction.size
        target = following + instruction.immediate
        if opcode in op.BRANCHES:
            return go(following) + go(target)
        if opcode in (op.JMP, op.JMP8):
            return go(target)
        if opcode == op.RET:
            return self.returning()
        if opcode == op.RET_IMM16:  # The CFA is just above the return address all the same.
            return return_to(SCRATCH, *self._pop(SCRATCH), move(POPPED, ZERO, instruction.immediate))
        if opcode == op.CALL:
            # A call to the next instruction only pushes the pc.
            return go(following, *self._push(SCRATCH)) if target == following else call(following, target)
        if opcode == op.INDIRECT and (instruction.reg & 7) == op.CALL_RM:
            return call(following)
        if opcode == op.INDIRECT and (instruction.reg & 7) in (op.FAR_CALL_RM, op.JMP_RM, op.FAR_JMP_RM):
            if instruction.rm is not None:
                return (Step((move(TARGET, self.registers[instruction.rm]),), COMPUTED),)
            # A jump through one fixed pointer is no switch.
            return self.returning() if instruction.base == RIP else COMPUTED_JUMP
        effects = self._stack(instruction) or (instruction.whole and self._whole_word(instruction))
        steps = go(following, *(effects or self._overwritten(instruction)))
        if len(self._straight) < REMEMBERED_INSTRUCTIONS:
            self._size_guesses[code[:3]] = instruction.size
            self._straight[code[: instruction.size]] = steps[0].effects
        return steps

    def _push(self, register: int) -> list[Effect]:
        return [store(register, self.arch.sp, -self.word), move(self.arch.sp, self.arch.sp, -self.word)]

    def _pop(self, register: int) -> list[Effect]:
        return [move(self.arch.sp, self.arch.sp, self.word), load(register, self.arch.sp, -self.word)]

    def _stack(self, instruction: Instruction) -> list[Effect]:
        opcode = instruction.opcode
        if opcode in op.PUSH or opcode in op.POP:
            return (self._push if opcode in op.PUSH else self._pop)(self.registers[instruction.reg])
        if opcode == op.LEAVE:
            frame = self.registers[BP]
            return [move(self.arch.sp, frame), *self._pop(frame)]
        if opcode == op.INDIRECT and (instruction.reg & 7) == op.PUSH_RM:
            if instruction.rm is not None:
                return self._push(self.registers[instruction.rm])
            if instruction.base is not None and instruction.base != RIP:
                base = self.registers[instruction.base]
                return [load(SCRATCH, base, instruction.displacement), *self._push(SCRATCH)]
            return self._push(SCRATCH)
        if opcode in op.OTHER_PUSHES:
            return self._push(SCRATCH)
        if opcode in op.OTHER_POPS:
            return self._pop(SCRATCH)
        return []

    def _whole_word(self, instruction: Instruction) -> list[Effect]:
        opcode, reg = instruction.opcode, self.registers[instruction.reg]
        if instruction.rm is not None:
            rm, operation = self.registers[instruction.rm], instruction.reg & 7
            written, other = (reg, rm) if opcode in op.WRITES_REG else (rm, reg)
            if opcode in (op.MOV_TO_RM, op.MOV_TO_REG):
                return [move(written, other)]
            if opcode in ADDS_OR_SUBTRACTS:
                return [add(written, written, other, subtract=(opcode >> 3) == op.SUB)]
            if opcode in (op.ARITHMETIC_IMM, op.ARITHMETIC_IMM8) and operation in (op.ADD, op.SUB):
                return [move(rm, rm, instruction.immediate * (1 if operation == op.ADD else -1))]
        elif instruction.base is not None and instruction.base != RIP and opcode in TRANSFERS:
            return [TRANSFERS[opcode](reg, self.registers[instruction.base], instruction.displacement)]
        return []

    def _overwritten(self, instruction: Instruction) -> list[Effect]:
        opcode, operation = instruction.opcode, instruction.reg & 7
        written: list[int | None]
        if opcode in op.MOV_REG_IMM:
            return [move(self.registers[instruction.reg], ZERO, instruction.immediate)]
        if op.ARITHMETIC8 <= opcode <= op.ARITHMETIC_IMM8:
            written = [] if operation == op.CMP else [instruction.rm]
        elif opcode in (op.UNARY8, op.UNARY) and operation not in op.TESTS:
            written = [instruction.rm] if operation in op.NOT_OR_NEG else [AX, DX]
        elif opcode == op.CPUID:
            written = [AX, CX, DX, BX]
        else:
            written = [AX] if opcode in op.WRITES_AX else []
            written += [instruction.reg] if opcode in op.WRITES_REG else []
            written += [instruction.rm] if opcode in op.WRITES_RM else []
        # Without a REX prefix, byte registers 4-7 are the second bytes of registers 0-3.
        mask = 3 if opcode in op.BYTE_SIZED and not instruction.rex else 15
        return [lose(self.registers[number & mask]) for number in written if number is not None]


DECODER = X86Decoder
