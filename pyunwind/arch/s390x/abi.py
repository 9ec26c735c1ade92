"""IBM Z. ELF ABI supplement: https://github.com/IBM/s390x-abi"""

from pyunwind.arch.base import ENOSYS, INTERRUPTED_PC, Arch, SignalTrampoline, numbered

FP, LINK, SP = 11, 14, 15
FLOATS = (16, 20, 17, 21, 18, 22, 19, 23, 24, 28, 25, 29, 26, 30, 27, 31)
"""The DWARF numbers of f0 to f15."""


class S390x(Arch):
    name = "s390x"
    machines = "s390x"
    elf_machine = 22  # EM_S390
    word_size = 8
    byte_order = "big"
    # A leaf may keep general registers, sp among them, in floating-point ones.
    perf_registers = dict(enumerate((*range(16), *FLOATS)))
    perf_names = f"{numbered('R', 16)} {numbered('FP', 16)} MASK PC"
    register_aliases = {f"f{n}": 16 + n for n in range(16)} | {"pswm": 32, "pswa": 33}
    perf_pc = 33  # PERF_REG_S390_PC
    sp = SP
    link = LINK
    result_register = 2
    perf_event_open = 331
    # svc has the number in it, or 0 if that is in r1. Of the former only clone, exit and sigreturn matter.
    system_calls = ("0a00", "0a78", "0a01", "0a77", "0aad")
    frame_registers = (FP,)
    # The caller provides the area in which a function saves registers.
    cfa_bias = 160
    signal_trampolines = (
        # svc __NR_sigreturn. offsetof(struct sigframe, sregs.regs.psw.addr)
        SignalTrampoline("0a77", context=184, pending=(2, -ENOSYS)),
        # svc __NR_rt_sigreturn. offsetof(struct rt_sigframe, uc.uc_mcontext.regs.psw.addr)
        SignalTrampoline("0aad", context=344, pending=(2, -ENOSYS)),
    )
    # _sigregs: psw.addr, gprs, eight words of acrs and one of fpc, fprs
    signal_context = (INTERRUPTED_PC, *range(16), *[None] * 9, *FLOATS)
    instruction_set = "s390x"


ARCHITECTURES = (S390x(),)
