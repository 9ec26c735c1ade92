"""IBM Z. ELF ABI supplement: https://github.com/IBM/s390x-abi"""

from pyunwind.arch.base import INTERRUPTED_PC, Arch, SignalTrampoline, numbered
from pyunwind.arch.s390x import plt

FP, LINK, SP = 11, 14, 15
FLOATS = (16, 20, 17, 21, 18, 22, 19, 23, 24, 28, 25, 29, 26, 30, 27, 31)
"""The DWARF numbers of f0 to f15."""


class S390x(Arch):
    name = "s390x"
    machines = "s390x"
    plt_stubs = staticmethod(plt.s390x)
    elf_machine = 22
    word_size = 8
    byte_order = "big"
    # A leaf may keep general registers, sp among them, in floating-point ones.
    perf_registers = dict(enumerate((*range(16), *FLOATS)))
    perf_names = f"{numbered('R', 16)} {numbered('FP', 16)} MASK PC"
    perf_pc = 33
    sp = SP
    link = LINK
    frame_registers = (FP,)
    # The caller provides the area in which a function saves registers.
    cfa_bias = 160
    signal_trampolines = (SignalTrampoline("0a77", context=184), SignalTrampoline("0aad", context=344))
    signal_context = (INTERRUPTED_PC, *range(16), *[None] * 9, *FLOATS)
    instruction_set = "s390x"


ARCHITECTURES = (S390x(),)
