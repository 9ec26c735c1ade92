"""64-bit ARM. AAPCS64 and AADWARF64: https://github.com/ARM-software/abi-aa"""

from pyunwind.arch.base import Arch, LibunwindTarget

FP, LR, SP, PC = 29, 30, 31, 32
VG = 46


class Aarch64(Arch):
    name = "aarch64"
    machines = "aarch64|arm64"
    elf_machine = 183
    word_size = 8
    compat = "arm"
    # Frames that hold SVE vectors are sized by the vector granule.
    perf_registers = {n: n for n in (*range(PC), VG)}
    perf_pc = PC
    sp = SP
    pc = PC
    link = LR
    frame_registers = (FP,)
    address_widths = (39, 42, 47, 48, 52)
    libunwind = LibunwindTarget("aarch64", {n: n for n in range(33)}, PC, LR, columns=97)


ARCHITECTURES = (Aarch64(),)
