"""MIPS32 and MIPS64 instructions up to release 5, without MIPS16 and microMIPS.

A branch and the instruction in its delay slot are one step. An exception in the slot is reported at the
branch, so no sample lies between them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pyunwind.arch.bits import bit, field, signed
from pyunwind.arch.mips import opcodes as op
from pyunwind.arch.mips.abi import A3, FP, GP, RA, SP, T7, T9, V0
from pyunwind.arch.steps import (
    CALL,
    COMPUTED,
    MOVE,
    RETURN,
    SCRATCH,
    TARGET,
    ZERO,
    Decoder,
    Effect,
    Prologue,
    Step,
    Steps,
    add,
    go,
    load,
    lose,
    move,
    store,
)

LOOK_BACK = 16
"""How many instructions are searched for the one that set a register."""
JUMP_REGION = 1 << 28
O32_PROLOGUE = Prologue(lowers_sp=(op.ADDIU_LOWERING_SP,), saves_link=(op.SW_RA,))
N64_PROLOGUE = Prologue(lowers_sp=(op.DADDIU_LOWERING_SP,), saves_link=(op.SD_RA,))


class Instruction(NamedTuple):
    opcode: int
    rs: int
    rt: int
    rd: int
    function: int
    word: int

    @property
    def is_branch(self) -> bool:
        if self.opcode == op.SPECIAL:
            return self.function in (op.JR, op.JALR)
        if self.opcode == op.REGIMM:
            return op.BLTZ <= self.rt <= op.BGEZL or self.links
        if self.opcode == op.COP1:
            return self.rs in (op.BC1, op.BC1EQZ, op.BZ_V, op.BC1NEZ, op.BNZ_V, *op.BZ_AND_BNZ)
        return op.J <= self.opcode <= op.BGTZ or op.BEQL <= self.opcode <= op.BGTZL or self.opcode == op.JALX

    @property
    def links(self) -> bool:
        """Whether it is a relative branch that sets ra."""
        return self.opcode == op.REGIMM and op.BLTZAL <= self.rt <= op.BGEZALL

    @property
    def is_likely(self) -> bool:
        """Whether the delay slot runs only if the branch is taken."""
        if self.opcode == op.REGIMM:
            return self.rt in (op.BLTZL, op.BGEZL, op.BLTZALL, op.BGEZALL)
        if self.opcode == op.COP1:
            return self.rs == op.BC1 and bit(self.word, 17) == 1
        return op.BEQL <= self.opcode <= op.BGTZL

    @property
    def is_always_taken(self) -> bool:
        if self.opcode == op.REGIMM:
            return self.rs == 0 and self.rt in (op.BGEZ, op.BGEZL, op.BGEZAL, op.BGEZALL)
        return self.opcode in (op.BEQ, op.BEQL) and self.rs == self.rt

    @property
    def is_sum(self) -> bool:
        return (
            self.opcode == op.SPECIAL and self.function in (op.ADDU, op.DADDU) and 0 not in (self.rs, self.rt)
        )

    @property
    def is_dead_end(self) -> bool:
        """Whether it traps, or is one of release 6's branches, which have no delay slot."""
        if self.opcode == op.SPECIAL:
            return self.function == op.BREAK or (self.function == op.TEQ and self.rs == self.rt)
        is_compact = self.opcode in (op.BLEZ, op.BGTZ, op.BLEZL, op.BGTZL) and self.rt != 0
        return is_compact or self.opcode in op.REASSIGNED

    def written(self) -> int:
        """Return the general register that it sets, or 0."""
        if self.opcode == op.SPECIAL:
            has_code = self.function in (op.SYSCALL, op.BREAK) or op.TGE <= self.function <= op.TNE
            return 0 if has_code else self.rd
        if self.opcode == op.SPECIAL3:
            return self.rt if op.EXT <= self.function <= op.DINS or self.function == op.RDHWR else self.rd
        if self.opcode == op.COP1:
            return self.rt if op.MFC1 <= self.rs <= op.MFHC1 else 0
        return self.rd if self.opcode == op.SPECIAL2 else self.rt if self.opcode in op.WRITES_RT else 0


class MipsDecoder(Decoder):
    preserved = (*range(16, 24), FP)
    sizes = (4, 8)
    stub_sections = (".plt", ".MIPS.stubs")

    def _at(self, address: int) -> Instruction:
        word = self.number(address)
        registers = field(word, 25, 21), field(word, 20, 16), field(word, 15, 11)
        return Instruction(word >> 26, *registers, field(word, 5, 0), word)

    def size(self, address: int) -> int:
        return 8 if self._at(address).is_branch else 4

    def prologue(self, address: int) -> Prologue:
        return N64_PROLOGUE if self.arch.word_size == 8 else O32_PROLOGUE

    def decode(self, address: int) -> Steps:
        instruction = self._at(address)
        # An odd address is one of MIPS16 or microMIPS. Zero is a nop, so the end of the file is looked for.
        if address % 4 or instruction.is_dead_end or not self.read(address, 4):
            return ()
        if not instruction.is_branch:
            return go(address + 4, *self._effects(address, instruction))
        slot, following = self._effects(address + 4, self._at(address + 4)), address + 8
        if instruction.opcode == op.SPECIAL:
            return (self._through_register(address, instruction, slot),)
        if instruction.opcode in (op.J, op.JAL, op.JALX):
            target = ((address + 4) & -JUMP_REGION) + 4 * field(instruction.word, 25, 0)
            return go(target, *slot) if instruction.opcode == op.J else (Step(slot, CALL, following, target),)
        target = address + 4 + 4 * signed(instruction.word, 16)
        if instruction.links:
            if (instruction.rs, instruction.rt) == (0, op.BLTZAL):  # Never taken: it only reads the pc.
                return go(following, lose(RA), *slot)
            if self._reads_pc(following, target):
                return go(target, lose(RA), *slot)
            return (Step(slot, CALL, following, target),)
        not_taken = (
            () if instruction.is_always_taken else go(following, *() if instruction.is_likely else slot)
        )
        return not_taken + go(target, *slot)

    def _reads_pc(self, following: int, target: int) -> bool:
        """Whether a bal leads just past itself, or past a constant, to code that computes with ra."""
        if not 0 <= target - following <= 8:
            return False
        for instruction in map(self._at, range(target, target + 16, 4)):
            if instruction.is_branch:
                break
            if instruction.rs == RA or (instruction.opcode == op.SPECIAL and instruction.rt == RA):
                return True
        return False

    def _through_register(self, address: int, jump: Instruction, slot: Sequence[Effect]) -> Step:
        if jump.function == op.JALR and jump.rd:
            # A stub hands the resolver the return address in t7, and is never returned to.
            before = (self._effects(at, self._at(at)) for at in (address - 4, address - 8))
            if jump.rs == T9 and [move(T7, RA)] in before:
                return Step((move(TARGET, T7),), RETURN)
            return Step(slot, CALL, address + 8)
        if jump.rs == RA:
            return Step((move(TARGET, RA), *slot), RETURN)
        drops_frame = any(effect[:3] == (MOVE, SP, SP) and effect[3] > 0 for effect in slot)
        if drops_frame or (jump.rs == T9 and not self._is_from_table(address, T9)):
            return Step((*slot, move(TARGET, RA)), RETURN)
        return Step(slot, COMPUTED)

    def _is_from_table(self, address: int, register: int) -> bool:
        """A function is entered through t9. A switch may use it too, for a sum or a word loaded from one."""
        at, setter = self._setter(address, register)
        if setter and setter.opcode in (op.LW, op.LD) and setter.rs != GP:
            _, setter = self._setter(at, setter.rs)
        return setter is not None and setter.is_sum

    def _setter(self, address: int, register: int) -> tuple[int, Instruction | None]:
        for at in range(address - 4, address - 4 * (LOOK_BACK + 1), -4):
            if (instruction := self._at(at)).written() == register:
                return at, instruction
        return address, None

    def _effects(self, address: int, instruction: Instruction) -> list[Effect]:
        opcode, is_wide = instruction.opcode, self.arch.word_size == 8
        rs, rt, written = instruction.rs or ZERO, instruction.rt or ZERO, instruction.written() or SCRATCH
        immediate = signed(instruction.word, 16)
        if opcode == op.SPECIAL:
            function = instruction.function
            if function in (op.OR, op.DADDU if is_wide else op.ADDU) and ZERO in (rs, rt):
                return [move(written, rs if rt == ZERO else rt)]
            if function in ((op.DADDU, op.DSUBU) if is_wide else (op.ADDU, op.SUBU)):
                return [add(written, rs, rt, subtract=function in (op.SUBU, op.DSUBU))]
            if function == op.SYSCALL:
                return [lose(V0), lose(A3)]
        elif opcode == op.DADDIU or (opcode == op.ADDIU and (rs == ZERO or not is_wide)):
            return [move(written, rs, immediate)]
        elif opcode == op.LUI and rs == ZERO:
            return [move(written, ZERO, immediate << 16)]
        elif opcode == op.ORI:  # It adds, where the lower half is known to be zero.
            if rs == ZERO or ((setter := self._setter(address, rs)[1]) and setter.opcode == op.LUI):
                return [move(written, rs, field(instruction.word, 15, 0))]
        elif opcode == (op.LD if is_wide else op.LW):
            return [load(written, rs, immediate)]
        elif opcode == (op.SD if is_wide else op.SW):
            return [store(rt, rs, immediate)]
        return [] if written == SCRATCH else [lose(written)]


DECODER = MipsDecoder
