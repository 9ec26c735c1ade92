"""What an architecture has to say about itself.

Sources that all share, in Linux: arch/CPU/include/uapi/asm/perf_regs.h for perf's registers, and
sigcontext.h beside it with arch/CPU/kernel/signal*.c for the structures that an `offsetof` names.
libunwind's numbers are from its include/libunwind-CPU.h.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pyunwind.columnar.byte_order import ByteOrder

Stubs = Iterator[tuple[int, int, int]]

ENOSYS = 38
"""Some kernels put its negative in the result's register before they serve a system call."""
INTERRUPTED_PC = -2
"""Stands for the pc in `Arch.signal_context`."""


def numbered(prefix: str, count: int) -> str:
    return " ".join(f"{prefix}{number}" for number in range(count))


class LibunwindTarget(NamedTuple):
    """How libunwind names a target and numbers its registers."""

    name: str
    """As in libunwind-NAME.so and the _UNAME_ prefix."""
    registers: Mapping[int, int]
    """DWARF number to libunwind's number."""
    sampled_pc: int
    """The register that it asks the accessor for as the first pc."""
    cursor_pc: int
    """The register that holds a frame's pc in a cursor."""


class SignalTrampoline(NamedTuple):
    """The code to which a signal handler returns, and where it has the interrupted registers."""

    code: str
    """In hexadecimal, in memory order, with a space between instructions."""
    context: int
    """From sp at the first instruction to the first word of `Arch.signal_context`."""
    pending: tuple[int, int]
    """A register, and the value that it has while the kernel serves the system call."""
    popped: int = 0
    """What the first instruction adds to sp."""


class PythonTrampoline(NamedTuple):
    """What CPython's `-X perf` copies for each Python function. It calls with a frame of two words."""

    framed: range
    """The offsets at which that frame is on the stack."""
    saves_frame_pointer: bool


class V8Layout(NamedTuple):
    """The registers and code lengths of V8's calling convention for JavaScript."""

    function: int
    code_start: int
    """At entry it holds the address that was called."""
    exits: Mapping[str, tuple[int, int]]
    """By a tier's mark: where its epilogue has the argument count, and the return address when popped."""
    bytecode: int
    baseline_call: int
    """The last offset at which baseline code can call the builtin that makes its frame."""
    epilogue: str
    """In hexadecimal: how builtins take a frame down, in an encoding that only V8's assembler chooses."""


class VectorLength(NamedTuple):
    """The register by which tables size the frames that hold scalable vectors. No call changes it."""

    register: int
    unit: int
    """The bits of a vector that it counts as one."""


class Arch:
    """An ABI. Register numbers are DWARF's unless their name says otherwise."""

    name: str
    machines: str
    """A regular expression for what `uname -m` prints there."""
    elf_machine: int
    other_abi_flags: int = 0
    """The bits of an ELF file's e_flags that mark another ABI of the same machine and class."""
    word_size: int
    byte_order: ByteOrder = "little"
    compat: str | None = None
    """The architecture of 32-bit processes on this one's kernel."""

    perf_registers: Mapping[int, int]
    """perf's index to the DWARF number, for each register that unwinding can use, the pc aside."""
    perf_names: str
    """What `perf script` calls each of perf's registers, in order, with spaces between."""
    register_aliases: Mapping[str, int] = {}
    """Names that debuggers use and perf does not, with perf's index."""
    perf_pc: int
    chain_has_link_slot: bool = False
    """Whether the kernel's user chains have the link register second. perf may skip that, or the next."""
    sp: int
    pc: int | None = None
    """The number under which expressions read the pc, if there is one."""
    link: int | None = None
    """The register in which a call leaves its return address, if any."""
    pushes_return_address: bool = False
    """Whether a call leaves its return address on top of the stack, where a return pops it."""
    result_register: int
    """Where a function or a system call leaves its result."""
    system_calls: tuple[str, ...]
    """The instructions that make one, in hexadecimal and in memory order."""
    perf_event_open: int | None = None
    """__NR_perf_event_open, from <asm/unistd.h>."""
    unsaved_in_system_calls: frozenset[int] = frozenset()
    """The registers that the kernel does not store on such an entry, so that a sample has old values."""
    frame_registers: tuple[int, ...]
    """What frames hang on, besides sp. Replay follows only these."""
    cfa_bias: int = 0
    """CFA = the caller's sp + cfa_bias."""
    saves_below_sp: bool = False
    """Whether functions save registers below sp. Where they do not, a slot there has been popped."""
    mode_bits: int = 0
    """Low bits of a code address that select an instruction set."""
    address_widths: tuple[int, ...] = ()
    """Where pointers are signed: the widths that user addresses can have, ascending."""
    vector_length: VectorLength | None = None
    libunwind: LibunwindTarget | None = None
    libdw_machine: int | None = None
    """The ELF machine to show libdw instead, if it may not know this one. CFI means the same on all."""

    exidx_segment: int | None = None
    """The type of the segment that holds an EHABI index."""
    descriptor_section: str | None = None
    """Where function symbols and the entry point lead to a descriptor, whose first word is the code's."""
    irregular_functions: tuple[str, ...] = ()
    """Functions that return against the calling convention, so that their instructions would mislead."""
    marker_symbols: tuple[bytes, ...] = ()
    """Prefixes of symbols that name no function."""
    plt_sections: tuple[str, ...] = (".plt", ".plt.sec", ".plt.got", ".iplt")
    """Where the stubs lie through which other objects are called."""
    got_sections: tuple[str, ...] = (".got.plt", ".got")
    """The first of these that a file has is what its stubs count from."""

    has_false_cfi: bool = True
    """Whether compilers or glibc are known to misdescribe some code here. See `tableless.correct_cfi`."""

    signal_trampolines: tuple[SignalTrampoline, ...] = ()
    signal_context: tuple[int | None, ...] = ()
    """The register in each word of the kernel's `struct sigcontext`; None for the words we do not need."""
    jit_frame_pointer: int | None = None
    """In generated code, the register that points at the caller's value of it and then the return address."""
    v8: V8Layout | None = None
    has_hotspot_prologues: bool = False
    """Whether `walk/runtimes/hotspot.py` describes the JVM's code here."""
    ghc_idioms: tuple[bytes, ...] = ()
    """Instructions that only GHC's Haskell code is full of."""
    python_trampolines: Mapping[int, PythonTrampoline] = {}
    """By their size, which is all that a recording tells of their code."""
    instruction_set: str | None = None
    """The folder whose `decoder.py` reads this CPU's code. Without one, stacks end where tables do."""

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def word_mask(self) -> int:
        return (1 << (8 * self.word_size)) - 1

    def plt_stubs(self, code: memoryview, address: int, got: int) -> Stubs:
        """Yield each stub's start and end within a section's code, and the address of its GOT slot.

        Going by the instructions suits every linker; counting entries does not. The work is done by the
        function with the architecture's name in its folder's `plt.py`, if there is one.
        """
        module = type(self).__module__.rpartition(".")[0] + ".plt"
        find = getattr(import_module(module), self.name, None) if find_spec(module) else None
        return find(code, address, got) if find else iter(())

    def perf_pc_in(self, mask: int) -> int:
        """Return perf's index of the pc in a sample that has the registers of `mask`."""
        return self.perf_pc

    def address_mask(self, code_end: int) -> int:
        """Return the bits of a return address that are not a signature, given where a process's code ends."""
        for width in self.address_widths:
            if code_end <= 1 << width:
                return (1 << width) - 1
        return self.word_mask
