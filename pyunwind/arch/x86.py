"""32-bit x86. System V psABI: https://gitlab.com/x86-psABIs/i386-ABI"""

from pyunwind.arch import _plt
from pyunwind.arch.base import INTERRUPTED_PC, Arch, LibunwindTarget, SignalTrampoline

EAX, ECX, EDX, EBX, ESP, EBP, ESI, EDI, EIP = range(9)


class X86(Arch):
    name = "x86"
    machines = "i[3-6]86"
    plt_stubs = staticmethod(_plt.x86)
    elf_machine = 3
    word_size = 4
    perf_registers = dict(enumerate((EAX, EBX, ECX, EDX, ESI, EDI, EBP, ESP)))
    perf_names = "AX BX CX DX SI DI BP SP IP FLAGS CS SS DS ES FS GS"
    perf_pc = 8
    sp = ESP
    pc = EIP
    frame_registers = (EBP,)
    libunwind = LibunwindTarget(
        "x86",
        {register: n for n, register in enumerate((EAX, EDX, ECX, EBX, ESI, EDI, EBP, ESP, EIP))},
        sampled_pc=8,
        cursor_pc=8,
    )
    signal_trampolines = (
        SignalTrampoline("58 b877000000 cd80", context=20, popped=4),
        SignalTrampoline("b8ad000000 cd80", context=176),
    )
    signal_context = (EDI, ESI, EBP, ESP, EBX, EDX, ECX, EAX, None, None, INTERRUPTED_PC)
    jit_frame_pointer = EBP
    instruction_set = "x86"


ARCHITECTURES = (X86(),)
