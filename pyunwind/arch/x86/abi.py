"""x86 and x86-64.

System V psABIs: https://gitlab.com/x86-psABIs/i386-ABI and https://gitlab.com/x86-psABIs/x86-64-ABI
"""

from pyunwind.arch.base import (
    ENOSYS,
    INTERRUPTED_PC,
    Arch,
    LibunwindTarget,
    PythonTrampoline,
    SignalTrampoline,
    V8Layout,
)

EAX, ECX, EDX, EBX, ESP, EBP, ESI, EDI, EIP = range(9)
RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP = range(8)
RIP = 16
STEMS = ("ax", "bx", "cx", "dx", "si", "di", "bp", "sp", "ip", "flags")


class X86(Arch):
    name = "x86"
    machines = "i[3-6]86"
    elf_machine = 3  # EM_386
    word_size = 4
    perf_registers = dict(enumerate((EAX, EBX, ECX, EDX, ESI, EDI, EBP, ESP)))
    perf_names = "AX BX CX DX SI DI BP SP IP FLAGS CS SS DS ES FS GS"
    register_aliases = {f"e{name}": index for index, name in enumerate(STEMS)}
    perf_pc = 8  # PERF_REG_X86_IP
    sp = ESP
    pc = EIP
    pushes_return_address = True
    result_register = EAX
    perf_event_open = 336
    system_calls = ("cd80",)  # int 0x80
    frame_registers = (EBP,)
    libunwind = LibunwindTarget(
        "x86",
        {register: n for n, register in enumerate((EAX, EDX, ECX, EBX, ESI, EDI, EBP, ESP, EIP))},
        sampled_pc=8,  # UNW_X86_EIP
        cursor_pc=8,
    )
    has_false_cfi = False
    signal_trampolines = (
        # pop eax; mov eax, __NR_sigreturn; int 0x80. offsetof(struct sigframe, sc.di), less pretcode
        SignalTrampoline("58 b877000000 cd80", context=20, pending=(EAX, -ENOSYS), popped=4),
        # mov eax, __NR_rt_sigreturn; int 0x80. offsetof(struct rt_sigframe, uc.uc_mcontext.di), likewise
        SignalTrampoline("b8ad000000 cd80", context=176, pending=(EAX, -ENOSYS)),
    )
    signal_context = (EDI, ESI, EBP, ESP, EBX, EDX, ECX, EAX, None, None, INTERRUPTED_PC)
    jit_frame_pointer = EBP
    instruction_set = "x86"


class X86_64(Arch):
    name = "x86_64"
    machines = "x86_64|amd64"
    elf_machine = 62  # EM_X86_64
    word_size = 8
    compat = "x86"
    # perf has the pc, the flags and six segment registers between rsp and r8.
    perf_registers = dict(enumerate((RAX, RBX, RCX, RDX, RSI, RDI, RBP, RSP))) | {
        number + 8: number for number in range(8, 16)
    }
    perf_names = "AX BX CX DX SI DI BP SP IP FLAGS CS SS DS ES FS GS R8 R9 R10 R11 R12 R13 R14 R15"
    register_aliases = {f"r{name}": index for index, name in enumerate(STEMS)} | {"eflags": 9}
    perf_pc = 8  # PERF_REG_X86_IP
    sp = RSP
    pc = RIP
    pushes_return_address = True
    result_register = RAX
    perf_event_open = 298
    system_calls = ("0f05",)  # syscall
    # The loader's lazy-binding trampoline hangs on rbx.
    frame_registers = (RBP, RBX)
    libunwind = LibunwindTarget("x86_64", {n: n for n in range(17)}, RIP, RIP)
    has_false_cfi = False
    signal_trampolines = (
        # mov rax or eax, __NR_rt_sigreturn; syscall. offsetof(struct ucontext, uc_mcontext.r8)
        SignalTrampoline("48c7c00f000000 0f05", context=40, pending=(RAX, -ENOSYS)),
        SignalTrampoline("b80f000000 0f05", context=40, pending=(RAX, -ENOSYS)),
    )
    signal_context = (*range(8, 16), RDI, RSI, RBP, RBX, RDX, RAX, RCX, RSP, INTERRUPTED_PC)
    jit_frame_pointer = RBP
    v8 = V8Layout(
        RDI,
        RCX,
        {"*": (RCX, 10), "+": (8, 9), "~": (RBX, RCX)},
        bytecode=12,
        baseline_call=15,
        epilogue="488be5 5d",  # mov rsp, rbp; pop rbp
    )
    has_hotspot_prologues = True
    ghc_idioms = (
        bytes.fromhex("ff6500"),  # jmp *0(%rbp): a return, by Haskell's own stack.
        bytes.fromhex("41ff65f8"),  # jmp *-8(%r13): to the garbage collector, from a function.
        bytes.fromhex("41ff65f0"),  # jmp *-16(%r13): the same, from a thunk.
        bytes.fromhex("4d3ba558030000"),  # cmp 856(%r13), %r12: whether the heap has room.
    )
    python_trampolines = {
        # sub rsp; call; add rsp; ret. The longer of each pair starts with endbr64.
        11: PythonTrampoline(range(4, 10), saves_frame_pointer=False),
        15: PythonTrampoline(range(8, 14), saves_frame_pointer=False),
        # push rbp; mov; call; pop rbp; ret
        8: PythonTrampoline(range(1, 7), saves_frame_pointer=True),
        12: PythonTrampoline(range(5, 11), saves_frame_pointer=True),
    }
    instruction_set = "x86"


ARCHITECTURES = (X86(), X86_64())
