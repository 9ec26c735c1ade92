"""MIPS, with the o32 and n64 ABIs.

o32: https://refspecs.linuxfoundation.org/elf/mipsabi.pdf
n64: MIPSpro N32 ABI Handbook (SGI 007-2816), chapter 2, which covers both.
Signal frames: arch/mips/kernel/signal.c and arch/mips/include/uapi/asm/sigcontext.h in Linux.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.arch.base import INTERRUPTED_PC, Arch, LibunwindTarget, SignalTrampoline

if TYPE_CHECKING:
    from pyunwind.columnar.byte_order import ByteOrder

V0, A3, T7, T9, K0, K1, GP, SP, FP, RA = 2, 7, 15, 25, 26, 27, 28, 29, 30, 31
EM_MIPS, EM_RISCV = 8, 243
EF_MIPS_ABI2 = 0x20
"""Marks n32, whose files are 32-bit and whose saved registers are not."""
UNW_MIPS_PC = 64
REGISTERS = {n: n for n in range(1, 32) if n not in (K0, K1)}
"""DWARF, perf and libunwind number them alike. k0 and k1 are the kernel's."""
LI_V0, SYSCALL = 0x24020000, 0x0000000C
O32_SIGRETURN, O32_RT_SIGRETURN, N64_RT_SIGRETURN = 4119, 4193, 5211


def _trampoline(number: int, context: int, order: ByteOrder) -> SignalTrampoline:
    code = " ".join(word.to_bytes(4, order).hex() for word in (LI_V0 | number, SYSCALL))
    return SignalTrampoline(code, context, pending=(V0, number))


def _o32_trampolines(order: ByteOrder) -> tuple[SignalTrampoline, ...]:
    low_half = 4 if order == "big" else 0
    return (
        # offsetof(struct sigframe, sf_sc.sc_pc)
        _trampoline(O32_SIGRETURN, 32 + low_half, order),
        # offsetof(struct rt_sigframe, rs_uc.uc_mcontext.sc_pc)
        _trampoline(O32_RT_SIGRETURN, 184 + low_half, order),
    )


def _n64_trampolines(order: ByteOrder) -> tuple[SignalTrampoline, ...]:
    # offsetof(struct rt_sigframe, rs_uc.uc_mcontext.sc_regs)
    return (_trampoline(N64_RT_SIGRETURN, 192, order),)


class MipsFamily(Arch):
    elf_machine = EM_MIPS
    byte_order: ByteOrder = "big"
    other_abi_flags = EF_MIPS_ABI2
    # elfutils unwinds MIPS only from 0.192. RISC-V's backend has as many registers, and no quirks.
    libdw_machine = EM_RISCV
    # perf has the pc in the place of $0, which is always zero.
    perf_registers = REGISTERS
    perf_names = "PC " + " ".join(f"${number}" for number in range(1, 32))
    register_aliases = {f"r{n}": n for n in range(1, 32)} | {f"s{n}": 16 + n for n in range(8)}
    register_aliases |= {"gp": GP, "fp": FP, "s8": FP, "ra": RA}
    perf_pc = 0
    sp = SP
    link = RA
    result_register = V0
    system_calls = (SYSCALL.to_bytes(4, "big").hex(),)
    # arch/mips/kernel/scall*.S has SAVE_SOME, without SAVE_STATIC's s0 to s8 or SAVE_TEMP.
    unsaved_in_system_calls = frozenset({*range(10, 25), FP})
    frame_registers = (FP,)
    # The linker's names for where .text and .plt begin.
    marker_symbols = (b"_ftext", b"_PROCEDURE_LINKAGE_TABLE_")
    instruction_set = "mips"


class Mips(MipsFamily):
    name = "mips"
    machines = "mips"
    word_size = 4
    perf_event_open = 4333
    libunwind = LibunwindTarget("mips", REGISTERS, sampled_pc=UNW_MIPS_PC, cursor_pc=RA)
    signal_trampolines = _o32_trampolines("big")
    # sc_pc and sc_regs, each of which has 64 bits even here.
    signal_context = tuple(word for slot in (INTERRUPTED_PC, None, *range(1, 32)) for word in (slot, None))


class Mipsel(Mips):
    name = "mipsel"
    byte_order = "little"
    system_calls = (SYSCALL.to_bytes(4, "little").hex(),)
    signal_trampolines = _o32_trampolines("little")


class Mips64(MipsFamily):
    name = "mips64"
    machines = "mips64"
    word_size = 8
    perf_event_open = 5292
    libunwind = LibunwindTarget("mips64", REGISTERS, sampled_pc=UNW_MIPS_PC, cursor_pc=RA)
    compat = "mips"
    signal_trampolines = _n64_trampolines("big")
    # sc_regs, 32 of sc_fpregs, eight words from sc_mdhi to sc_lo3, and sc_pc.
    signal_context = (None, *range(1, 32), *[None] * (32 + 8), INTERRUPTED_PC)


class Mips64el(Mips64):
    name = "mips64el"
    byte_order = "little"
    compat = "mipsel"
    system_calls = Mipsel.system_calls
    signal_trampolines = _n64_trampolines("little")


ARCHITECTURES = (Mips(), Mipsel(), Mips64(), Mips64el())
