"""PowerPC instructions. Power ISA, book I: https://openpowerfoundation.org/specifications/isa/"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.arch.bits import field, signed
from pyunwind.arch.powerpc import opcodes as op
from pyunwind.arch.powerpc.abi import LR, SP
from pyunwind.arch.steps import (
    COMPUTED_JUMP,
    ZERO,
    Decoder,
    Effect,
    Steps,
    add,
    call,
    go,
    load,
    lose,
    move,
    store,
)
from pyunwind.rule import CFA, Method, Place, Rule

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.arch.steps import Read

STUB_ENDINGS = (
    # A slot of the PLT is loaded by way of the TOC pointer, r2.
    "e982.... 7d8903a6",  # ld r12, n(r2); mtctr r12
    "3d82.... e98c.... 7d8903a6",  # addis r12, r2, n; ld r12, n(r12); mtctr r12
    "3d82.... 398c.... 7d8903a6",  # addis r12, r2, n; addi r12, r12, n; mtctr r12
    # Power10 loads it relative to the pc.
    "041..... e580.... 7d8903a6",  # pld r12, n; mtctr r12
    # ELFv1 also loads the callee's TOC pointer, as does its lazy-binding stub; ELFv2's loads the link map.
    "7d8903a6 e84.....",  # mtctr r12; ld r2, n(r)
    "7d8903a6 e96b....",  # mtctr r12; ld r11, n(r11)
    "7d8903a6 e84..... 28220000",  # mtctr r12; ld r2, n(r); cmpldi r2, 0
    # 32-bit code goes by r30, or by an absolute address.
    "817e.... 7d6903a6",  # lwz r11, n(r30); mtctr r11
    "3d7e.... 816b.... 7d6903a6",  # addis r11, r30, n; lwz r11, n(r11); mtctr r11
    "3d60.... 816b.... 7d6903a6",  # lis r11, n; lwz r11, n(r11); mtctr r11
    "7c0b5a14 7d605a14",  # add r0, r11, r11; add r11, r0, r11, in the lazy-binding stub
)
"""What precedes the bctr of a linker's stub, which lies among the functions. A dot is any digit."""


class PowerPcDecoder(Decoder):
    preserved = range(14, 32)
    link_copies = (0,)

    def __init__(self, arch: Arch, read: Read) -> None:
        super().__init__(arch, read)
        # A function that calls keeps its caller's sp at 0(r1), and saves lr in its caller's frame.
        saved_link = Place(CFA, 16 if arch.word_size == 8 else 4, load=True)
        self.suspended = Rule(Place(SP, load=True), saved_link, (), Method.FRAME_RECORD, keeps_others=False)

    def decode(self, address: int) -> Steps:
        word = self.number(address)
        opcode, extended = word >> 26, field(word, 10, 1)
        if opcode == op.ILLEGAL or word == op.TRAP:
            return ()
        if opcode == op.PREFIX:
            return go(address + 8)
        if opcode in (op.BC, op.B) or (opcode == op.XL_FORM and extended in (op.BCLR, op.BCCTR)):
            return self._branch(address, word)
        rt, ra = field(word, 25, 21), field(word, 20, 16)
        if opcode == op.X_FORM:
            return go(address + 4, *_extended(extended, rt, ra, field(word, 15, 11)))
        return go(address + 4, *self._immediate(opcode, rt, ra, signed(word, 16)))

    def _branch(self, address: int, word: int) -> Steps:
        opcode, following = word >> 26, address + 4
        target = None if opcode == op.XL_FORM else address + signed(word & ~3, 26 if opcode == op.B else 16)
        if word & 1:  # It links. A branch to the next instruction only reads the pc.
            taken = go(following, lose(LR)) if target == following else call(following, target)
        elif target is not None:
            taken = go(target)
        else:
            is_return = field(word, 10, 1) == op.BCLR or self._ends_stub(address)
            taken = self.returning() if is_return else COMPUTED_JUMP
        is_always = opcode == op.B or (field(word, 25, 21) & op.BRANCH_ALWAYS) == op.BRANCH_ALWAYS
        return taken if is_always else go(following) + taken

    def _ends_stub(self, address: int) -> bool:
        before = " ".join(f"{self.number(address - back):08x}" for back in (12, 8, 4))
        return any(
            all(wanted in (".", digit) for wanted, digit in zip(ending, before[-len(ending) :], strict=True))
            for ending in STUB_ENDINGS
        )

    def _immediate(self, opcode: int, rt: int, ra: int, offset: int) -> list[Effect]:
        base, size = ra or ZERO, self.arch.word_size
        if opcode in (op.ADDI, op.ADDIS):
            return [move(rt, base, offset if opcode == op.ADDI else offset << 16)]
        if opcode == op.ORI and offset == 0:  # nop
            return [move(ra, rt)]
        if opcode in (op.LMW, op.STMW):
            transfer = load if opcode == op.LMW else store
            return [transfer(r, base, offset + 4 * (r - rt)) for r in range(rt, 32)]
        if size == 8 and opcode in (op.LD, op.STD) and not offset & 2:
            loads, updates, offset = opcode == op.LD, offset & 1, offset & ~3
        elif size == 4 and opcode in (op.LWZ, op.LWZU, op.STW, op.STWU):
            loads, updates = opcode in (op.LWZ, op.LWZU), opcode in (op.LWZU, op.STWU)
        else:
            return [lose(rt)] * (opcode in op.WRITES_RT) + [lose(ra)] * (opcode in op.WRITES_RA)
        return [(load if loads else store)(rt, base, offset)] + [move(ra, ra, offset)] * updates


def _extended(operation: int, rt: int, ra: int, rb: int) -> list[Effect]:
    if operation in (op.MFSPR, op.MTSPR) and (ra, rb) == (op.SPR_LR, 0):
        return [move(rt, LR) if operation == op.MFSPR else move(LR, rt)]
    if operation == op.OR and rt == rb:  # mr
        return [move(ra, rt)]
    if operation in (op.STDUX, op.STWUX):  # They make room, and store the back chain.
        return [add(ra, ra, rb)] + [store(rt, ra, 0)] * (rt != ra)
    if operation == op.ADD:
        return [add(rt, ra, rb)]
    if operation == op.SUBF:
        return [add(rt, rb, ra, subtract=True)]
    if operation in op.EXTENDED_WRITES_RT or field(operation, 4, 0) == op.ISEL:
        return [lose(rt)]
    return [lose(ra)] if operation in op.EXTENDED_WRITES_RA else []


DECODER = PowerPcDecoder
