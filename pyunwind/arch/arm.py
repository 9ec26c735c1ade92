"""32-bit ARM, with Thumb. AAPCS32, AADWARF32 and EHABI: https://github.com/ARM-software/abi-aa"""

from pyunwind.arch.base import Arch, LibunwindTarget

THUMB_FP, FP, IP, SP, LR, PC = 7, 11, 12, 13, 14, 15
AARCH64_PERF_PC = 32


class Arm(Arch):
    name = "arm"
    machines = r"armv\d\w*l|armhf|armel"
    elf_machine = 40
    word_size = 4
    perf_registers = {n: n for n in range(PC)}
    perf_pc = PC
    sp = SP
    pc = PC
    link = LR
    frame_registers = (THUMB_FP, FP)
    mode_bits = 1
    libunwind = LibunwindTarget("arm", {n: n for n in range(16)}, PC, PC, columns=128)

    def perf_pc_in(self, mask: int) -> int:
        # A 64-bit kernel has the pc in its own place; only newer ones repeat it as r15.
        return AARCH64_PERF_PC if mask >> AARCH64_PERF_PC & 1 else PC


ARCHITECTURES = (Arm(),)
