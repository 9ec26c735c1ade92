"""PowerPC.

32-bit: https://refspecs.linuxfoundation.org/elf/elfspec_ppc.pdf
64-bit ELFv1: https://refspecs.linuxfoundation.org/ELF/ppc64/PPC-elf64abi.html
64-bit ELFv2: https://openpowerfoundation.org/specifications/64bitelfabi/
"""

from pyunwind.arch.base import INTERRUPTED_PC, Arch, LibunwindTarget, SignalTrampoline, numbered

SP, FP, LR = 1, 31, 65
PERF_NIP, PERF_LINK = 32, 36
SIGRETURN, RT_SIGRETURN = 119, 172
REGISTERS = {n: n for n in (*range(32), LR)}


class PowerPc(Arch):
    perf_registers = {n: n for n in range(32)} | {PERF_LINK: LR}
    perf_names = numbered("r", 32) + " nip msr orig_r3 ctr link xer ccr softe trap dar dsisr sier mmcra"
    perf_pc = PERF_NIP
    sp = SP
    link = LR
    chain_has_link_slot = True
    result_register = 3
    perf_event_open = 319
    system_calls: tuple[str, ...] = ("44000002", "44000001")  # sc, scv 0
    frame_registers = (FP,)
    saves_below_sp = True
    # struct pt_regs: gpr, nip, msr, orig_gpr3, ctr, link
    signal_context = (*range(32), INTERRUPTED_PC, None, None, None, LR)
    instruction_set = "powerpc"


class Ppc32(PowerPc):
    name = "ppc32"
    machines = "ppc|powerpc"
    plt_sections = (".text", ".init")
    got_sections = (".got",)
    elf_machine = 20  # EM_PPC
    word_size = 4
    byte_order = "big"
    # This ABI has no red zone.
    saves_below_sp = False
    # libunwind has no pc here, and starts from the register that its header calls LR.
    libunwind = LibunwindTarget("ppc32", REGISTERS, sampled_pc=36, cursor_pc=36)  # UNW_PPC32_LR
    signal_trampolines = (
        # li r0, __NR_sigreturn; sc. __SIGNAL_FRAMESIZE + offsetof(struct sigframe, mctx.mc_gregs)
        SignalTrampoline("38000077 44000002", context=96, pending=(0, SIGRETURN)),
        # __NR_rt_sigreturn. __SIGNAL_FRAMESIZE + 16 + offsetof(struct rt_sigframe, uc.uc_mcontext.mc_gregs)
        SignalTrampoline("380000ac 44000002", context=400, pending=(0, RT_SIGRETURN)),
    )


class Ppc64le(PowerPc):
    name = "ppc64le"
    machines = "powerpc64le|ppc64el"
    plt_sections = (".text", ".init")
    got_sections = (".got",)
    elf_machine = 21  # EM_PPC64
    word_size = 8
    libunwind = LibunwindTarget("ppc64", REGISTERS, sampled_pc=114, cursor_pc=114)  # UNW_PPC64_NIP
    system_calls: tuple[str, ...] = ("02000044", "01000044")
    # addi r1, r1, __SIGNAL_FRAMESIZE; li r0, __NR_rt_sigreturn; sc
    # __SIGNAL_FRAMESIZE + offsetof(struct rt_sigframe, uc.uc_mcontext.gp_regs)
    signal_trampolines = (
        SignalTrampoline("80002138 ac000038 02000044", context=360, pending=(0, RT_SIGRETURN), popped=128),
    )


class Ppc64(Ppc64le):
    name = "ppc64"
    machines = "powerpc64"
    byte_order = "big"
    compat = "ppc32"
    system_calls = PowerPc.system_calls
    descriptor_section = ".opd"
    signal_trampolines = (
        SignalTrampoline("38210080 380000ac 44000002", context=360, pending=(0, RT_SIGRETURN), popped=128),
    )


ARCHITECTURES = (Ppc32(), Ppc64(), Ppc64le())
