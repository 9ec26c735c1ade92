"""IBM Z. ELF ABI supplement: https://github.com/IBM/s390x-abi"""

from pyunwind.arch.base import INTERRUPTED_PC, Arch, SignalTrampoline

FP, LINK, SP = 11, 14, 15
FLOATS_IN_DWARF_ORDER = (0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15)


class S390x(Arch):
    name = "s390x"
    machines = "s390x"
    elf_machine = 22
    word_size = 8
    byte_order = "big"
    # A leaf may keep general registers, sp among them, in floating-point ones.
    perf_registers = {n: n for n in range(16)} | {16 + f: 16 + n for n, f in enumerate(FLOATS_IN_DWARF_ORDER)}
    perf_pc = 33
    sp = SP
    link = LINK
    frame_registers = (FP,)
    # The caller provides the area in which a function saves registers.
    cfa_bias = 160
    signal_trampolines = (SignalTrampoline("0a77", context=184), SignalTrampoline("0aad", context=344))
    signal_context = (INTERRUPTED_PC, *range(16))
    instruction_set = "s390x"


ARCHITECTURES = (S390x(),)
