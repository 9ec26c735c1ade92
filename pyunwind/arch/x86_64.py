"""x86-64. System V psABI: https://gitlab.com/x86-psABIs/x86-64-ABI"""

from pyunwind.arch.base import Arch, LibunwindTarget

RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP = range(8)
RIP = 16


class X86_64(Arch):
    name = "x86_64"
    machines = "x86_64|amd64"
    elf_machine = 62
    word_size = 8
    compat = "x86"
    # perf has the pc, the flags and six segment registers between rsp and r8.
    perf_registers = dict(enumerate((RAX, RBX, RCX, RDX, RSI, RDI, RBP, RSP))) | {
        number + 8: number for number in range(8, 16)
    }
    perf_pc = 8
    sp = RSP
    pc = RIP
    # The loader's lazy-binding trampoline hangs on rbx.
    frame_registers = (RBP, RBX)
    libunwind = LibunwindTarget("x86_64", {n: n for n in range(17)}, RIP, RIP, columns=17)


ARCHITECTURES = (X86_64(),)
