"""32-bit ARM, with Thumb. AAPCS32, AADWARF32 and EHABI: https://github.com/ARM-software/abi-aa"""

from pyunwind.arch.base import INTERRUPTED_PC, Arch, LibunwindTarget, SignalTrampoline, numbered

THUMB_FP, FP, IP, SP, LR, PC = 7, 11, 12, 13, 14, 15
SIGRETURN, RT_SIGRETURN = 119, 173
AARCH64_PERF_PC = 32  # PERF_REG_ARM64_PC


class Arm(Arch):
    name = "arm"
    machines = r"armv\d\w*l|armhf|armel"
    elf_machine = 40  # EM_ARM
    exidx_segment = 0x70000001  # PT_ARM_EXIDX
    word_size = 4
    perf_registers = {n: n for n in range(PC)}
    perf_names = numbered("r", 11) + " fp ip sp lr pc"
    register_aliases = {f"r{n}": n for n in range(FP, PC + 1)}
    perf_pc = PC
    sp = SP
    pc = PC
    link = LR
    result_register = 0
    perf_event_open = 364
    system_calls = ("000000ef", "00df", "770090ef", "ad0090ef")
    """svc 0, in A32 and in Thumb, and the kernel's own trampolines, which also suit the old ABI."""
    frame_registers = (THUMB_FP, FP)
    mode_bits = 1
    libunwind = LibunwindTarget("arm", {n: n for n in range(16)}, PC, PC)
    # The hook of -pg hands its caller's own return address back in lr, and returns through ip.
    irregular_functions = ("__gnu_mcount_nc",)
    marker_symbols = (b"$",)
    # mov r7, NR; svc. In A32 with the number also in the svc, as the old ABI has it; in Thumb wide or narrow.
    # __NR_sigreturn has offsetof(struct sigframe, uc.uc_mcontext.arm_r0); __NR_rt_sigreturn a siginfo more.
    signal_trampolines = tuple(
        SignalTrampoline(code.replace("NR", f"{number:02x}"), context, pending=(7, number))
        for code in ("NR70a0e3 000000ef", "NR70a0e3 NR0090ef", "4ff0NR07 00df", "NR27 00df")
        for number, context in ((SIGRETURN, 32), (RT_SIGRETURN, 160))
    )
    signal_context = (*range(PC), INTERRUPTED_PC)
    instruction_set = "arm"

    def perf_pc_in(self, mask: int) -> int:
        # A 64-bit kernel has the pc in its own place; only newer ones repeat it as r15.
        return AARCH64_PERF_PC if mask & (1 << AARCH64_PERF_PC) else PC


ARCHITECTURES = (Arm(),)
