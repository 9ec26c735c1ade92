"""64-bit RISC-V. psABI: https://github.com/riscv-non-isa/riscv-elf-psabi-doc"""

from pyunwind.arch.base import INTERRUPTED_PC, Arch, SignalTrampoline, VectorLength

RA, SP, FP, A0, A7 = 1, 2, 8, 10, 17
RT_SIGRETURN = 139
VLENB = 4096 + 0xC22
"""DWARF numbers the CSRs from 4096. perf never records this one."""


class Riscv64(Arch):
    name = "riscv64"
    machines = "riscv64"
    elf_machine = 243  # EM_RISCV
    word_size = 8
    # perf has the pc in the place of x0, which is always zero.
    perf_registers = {n: n for n in range(1, 32)}
    perf_names = (
        "pc ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6"
    )
    register_aliases = {f"x{n}": n for n in range(1, 32)} | {"fp": FP}
    perf_pc = 0
    sp = SP
    link = RA
    result_register = A0
    perf_event_open = 241
    system_calls = ("73000000",)  # ecall
    frame_registers = (FP,)
    vector_length = VectorLength(VLENB, unit=8)
    marker_symbols = (b"$",)
    # li a7, __NR_rt_sigreturn; ecall. offsetof(struct rt_sigframe, uc.uc_mcontext.sc_regs)
    signal_trampolines = (SignalTrampoline("9308b008 73000000", context=304, pending=(A7, RT_SIGRETURN)),)
    signal_context = (INTERRUPTED_PC, *range(1, 32))
    instruction_set = "riscv64"


ARCHITECTURES = (Riscv64(),)
