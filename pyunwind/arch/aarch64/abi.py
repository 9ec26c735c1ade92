"""64-bit ARM. AAPCS64 and AADWARF64: https://github.com/ARM-software/abi-aa"""

from pyunwind.arch.base import (
    INTERRUPTED_PC,
    Arch,
    LibunwindTarget,
    PythonTrampoline,
    SignalTrampoline,
    VectorLength,
    numbered,
)

FP, LR, SP, PC = 29, 30, 31, 32
VG = 46
RT_SIGRETURN = 139


class Aarch64(Arch):
    name = "aarch64"
    machines = "aarch64|arm64"
    elf_machine = 183  # EM_AARCH64
    word_size = 8
    compat = "arm"
    # Frames that hold SVE vectors are sized by the vector granule.
    perf_registers = {n: n for n in (*range(PC), VG)}
    perf_names = numbered("x", 30) + " lr sp pc"
    register_aliases = {"fp": FP, "x30": LR, "vg": VG}
    perf_pc = PC
    sp = SP
    pc = PC
    link = LR
    result_register = 0
    perf_event_open = 241
    system_calls = ("010000d4",)  # svc 0
    frame_registers = (FP,)
    address_widths = (39, 42, 47, 48, 52)  # CONFIG_ARM64_VA_BITS
    vector_length = VectorLength(VG, unit=64)
    libunwind = LibunwindTarget("aarch64", {n: n for n in range(33)}, PC, LR)
    marker_symbols = (b"$",)
    # mov x8, __NR_rt_sigreturn; svc 0. offsetof(struct rt_sigframe, uc.uc_mcontext.regs)
    signal_trampolines = (SignalTrampoline("681180d2 010000d4", context=312, pending=(8, RT_SIGRETURN)),)
    signal_context = (*range(PC), INTERRUPTED_PC)
    jit_frame_pointer = FP
    python_trampolines = {
        # stp; mov; blr; ldp; ret. The longer ones start with bti, or sign and authenticate x30.
        20: PythonTrampoline(range(4, 16), saves_frame_pointer=True),
        24: PythonTrampoline(range(8, 20), saves_frame_pointer=True),
        28: PythonTrampoline(range(8, 20), saves_frame_pointer=True),
    }
    instruction_set = "aarch64"


ARCHITECTURES = (Aarch64(),)
