"""x86 and x86-64 instructions. Intel SDM volume 2, chapter 2 and appendix A."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyunwind.arch.steps import (
    COMPUTED,
    COMPUTED_JUMP,
    GO,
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
from pyunwind.arch.x86.calls import X86CallSites
from pyunwind.arch.x86.encoding import RIP, Instruction, parse
from pyunwind.arch.x86.switches import case_of_switch

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.arch.skimming import Skimmer
    from pyunwind.arch.steps import Read

ADD, SUB, CMP = 0, 5, 7
"""Of the eight arithmetic operations, as opcode bits 3-5 and the immediate group number them."""

TRAPS = {0xCC, 0xCA, 0xCB, 0xCF, 0xEA, 0x9A, 0xF1, 0xF4, 0x60, 0x61, 0xC8, 0x10B, 0x1B9, 0x1FF}
"""With the far transfers and the stack instructions that compilers do not emit."""
WRITES_REG = {0x63, 0x69, 0x6B, 0x87, 0x8A, 0x8B, 0x8D, 0x12C, 0x12D, 0x150, 0x1AF, 0x1B6, 0x1B7, 0x1B8}
WRITES_REG |= {*range(0x140, 0x150), *range(0x1BC, 0x1C0), 0x1C1, 0x1C5, 0x1D7, *range(0x2F0, 0x2F8), 0x3F0}
WRITES_RM = {0x86, 0x87, 0x88, 0x89, 0xC0, 0xC1, 0xC6, 0xC7, *range(0xD0, 0xD4), 0xFE, *range(0x190, 0x1A0)}
WRITES_RM |= {0x1A4, 0x1A5, 0x1AB, 0x1AC, 0x1AD, 0x1B3, 0x1BB, 0x314, 0x316}
BYTE_SIZED = {0x80, 0x86, 0x88, 0x8A, 0xC0, 0xC6, 0xD0, 0xD2, 0xF6, 0xFE, *range(0x190, 0x1A0)}
BYTE_SIZED |= {*range(0, 0x40, 2), *range(0xB0, 0xB8)}
CPUID = 0x1A2
REMEMBERED_INSTRUCTIONS = 50_000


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

        return X86Skimmer(code) if self.word == 8 else None

    def returning(self) -> Steps:
        return return_to(SCRATCH, *self._pop(SCRATCH))

    def size(self, address: int) -> int:
        instruction = parse(bytes(self.read(address, 15)), self.word)
        return instruction.size if instruction else 1

    def pops_return_address(self, address: int) -> bool:
        instruction = parse(bytes(self.read(address, 15)), self.word)
        return instruction is not None and instruction.opcode in (0xC3, 0xC2)

    def decode(self, address: int) -> Steps:
        code = bytes(self.read(address, 15))
        # No instruction is the start of another, so a wrong guess of the size finds nothing.
        size = self._size_guesses.get(code[:3], 0)
        if (known := self._straight.get(code[:size])) is not None and size <= len(code):
            return (Step(known, GO, address + size),)
        instruction = parse(code, self.word)
        if instruction is None or instruction.opcode in TRAPS:
            return ()
        opcode, following = instruction.opcode, address + instruction.size
        target = following + instruction.immediate
        if 0x70 <= opcode < 0x80 or 0x180 <= opcode < 0x190 or 0xE0 <= opcode < 0xE4:
            return go(following) + go(target)
        if opcode in (0xE9, 0xEB):
            return go(target)
        if opcode == 0xC3:
            return self.returning()
        if opcode == 0xC2:  # The CFA is just above the return address all the same.
            return return_to(SCRATCH, *self._pop(SCRATCH), move(POPPED, ZERO, instruction.immediate))
        if opcode == 0xE8:
            # A call to the next instruction only pushes the pc.
            return go(following, *self._push(SCRATCH)) if target == following else call(following, target)
        if opcode == 0xFF and instruction.reg & 7 == 2:
            return call(following)
        if opcode == 0xFF and instruction.reg & 7 in (3, 4, 5):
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
        if 0x50 <= opcode < 0x60:
            return (self._push if opcode < 0x58 else self._pop)(self.registers[instruction.reg])
        if opcode == 0xC9:  # leave
            frame = self.registers[5]
            return [move(self.arch.sp, frame), *self._pop(frame)]
        if opcode == 0xFF and instruction.reg & 7 == 6:
            if instruction.rm is not None:
                return self._push(self.registers[instruction.rm])
            if instruction.base is not None and instruction.base != RIP:
                base = self.registers[instruction.base]
                return [load(SCRATCH, base, instruction.displacement), *self._push(SCRATCH)]
            return self._push(SCRATCH)
        if opcode in (0x68, 0x6A, 0x9C, 0x06, 0x0E, 0x16, 0x1E, 0x1A0, 0x1A8):
            return self._push(SCRATCH)
        if opcode in (0x8F, 0x9D, 0x07, 0x17, 0x1F, 0x1A1, 0x1A9):
            return self._pop(SCRATCH)
        return []

    def _whole_word(self, instruction: Instruction) -> list[Effect]:
        opcode, reg = instruction.opcode, self.registers[instruction.reg]
        if instruction.rm is not None:
            rm = self.registers[instruction.rm]
            written, other = (reg, rm) if opcode & 2 else (rm, reg)
            if opcode in (0x89, 0x8B):
                return [move(written, other)]
            if opcode in (0x01, 0x03, 0x29, 0x2B):
                return [add(written, written, other, subtract=opcode >> 3 == SUB)]
            if opcode in (0x81, 0x83) and instruction.reg & 7 in (ADD, SUB):
                return [
                    move(rm, rm, -instruction.immediate if instruction.reg & 7 else instruction.immediate)
                ]
        elif instruction.base is not None and instruction.base != RIP and opcode in (0x89, 0x8B, 0x8D):
            effect = {0x89: store, 0x8B: load, 0x8D: move}[opcode]
            return [effect(reg, self.registers[instruction.base], instruction.displacement)]
        return []

    def _overwritten(self, instruction: Instruction) -> list[Effect]:
        opcode, operation = instruction.opcode, instruction.reg & 7
        written: list[int | None] = []
        if 0xB8 <= opcode < 0xC0:
            return [move(self.registers[instruction.reg], ZERO, instruction.immediate)]
        if opcode < 0x40:
            if opcode >> 3 != CMP:
                written = [0 if opcode & 4 else instruction.reg if opcode & 2 else instruction.rm]
        elif opcode < 0x50 or 0x90 < opcode < 0x98 or 0xB0 <= opcode < 0xB8 or 0x1C8 <= opcode < 0x1D0:
            written = [instruction.reg]
        elif 0x80 <= opcode < 0x84:
            written = [] if operation == CMP else [instruction.rm]
        elif opcode in (0xF6, 0xF7):
            written = [] if operation < 2 else [instruction.rm] if operation < 4 else [0, 2]
        elif opcode == CPUID:
            written = [0, 1, 2, 3]
        else:
            written += [instruction.reg] if opcode in WRITES_REG else []
            written += [instruction.rm] if opcode in WRITES_RM or opcode == 0xFF else []
        # Without a REX prefix, byte registers 4-7 are the second bytes of registers 0-3.
        mask = 3 if opcode in BYTE_SIZED and not instruction.rex else 15
        return [lose(self.registers[number & mask]) for number in written if number is not None]


DECODER = X86Decoder
