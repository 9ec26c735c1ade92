"""Single-stepping a program through qemu-user's gdb stub, with a shadow call stack.

Calls and returns are told from what the registers do, so nothing here shares the unwinder's decoders.
"""

import socket
import struct
import subprocess
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from support.captured import TOOLS
from support.tools import ROOT, need, run

SIGHUP, SIGINT = 1, 2
STACK_ABOVE_TRACED = 2048
MAX_STEPS = 20_000
MIPS_BRANCHES, MIPS_JR, MIPS_BC1 = {*range(1, 8), *range(20, 24)}, 0x08, 0x228
MOVES_RA_TO_T7 = {0x03E07821, 0x03E07825, 0x03E0782D}
"""By addu, or and daddu."""


class Cpu(NamedTuple):
    layout: str
    """How gdb packs the registers."""
    perf_indices: tuple
    """perf's index for each."""
    pc: int
    sp: int
    link: int | None
    call_sizes: tuple = (4,)
    floats: range = range(0)
    """gdb's numbers for the registers that perf has from index 16 on."""
    is_mips: bool = False


_POWER = (*range(33), 36), 32, 1, 36
_MIPS = (*range(1, 32), 0), 0, 29, 31, (8,), range(0), True
CPUS = {
    "x86": Cpu("<9I", (0, 2, 3, 1, 7, 6, 4, 5, 8), 8, 7, None, range(2, 9)),
    "x86_64": Cpu("<17Q", (*range(8), *range(16, 24), 8), 8, 7, None, range(2, 9)),
    "arm": Cpu("<16I", range(16), 15, 13, 14, (3, 4, 5)),  # A return address in Thumb code is odd.
    "aarch64": Cpu("<33Q", range(33), 32, 31, 30),
    "ppc32": Cpu(">33I8xI", *_POWER),
    "ppc64": Cpu(">33Q12xQ", *_POWER),
    "ppc64le": Cpu("<33Q12xQ", *_POWER),
    "s390x": Cpu(">8x17Q", (33, *range(16)), 33, 15, 14, (2, 4, 6), floats=range(35, 51)),
    "riscv64": Cpu("<8x32Q", (*range(1, 32), 0), 0, 2, 1, (2, 4)),
    "mips": Cpu(">4x31I20xI", *_MIPS),
    "mipsel": Cpu("<4x31I20xI", *_MIPS),
    "mips64": Cpu(">8x31Q40xQ", *_MIPS),
    "mips64el": Cpu("<8x31Q40xQ", *_MIPS),
}


class Stop(NamedTuple):
    registers: dict
    """By perf's index."""
    stack: bytes
    chain: tuple
    """The pc, then each caller's return address or, above a signal, the pc that was interrupted."""
    follows: bool
    """Whether exactly one instruction lies between the stop before and this one."""


class Trace(NamedTuple):
    mappings: list
    """(start, end, offset, path)"""
    trampolines: dict
    """The code to which each signal handler returned, by address."""
    stops: list


class Debugger:
    def __init__(self, connection, cpu):
        self.connection, self.cpu = connection, cpu
        self.word_at = cache(self._word_at)
        self.ask("qXfer:features:read:target.xml:0,10")  # Until then, registers have an older layout.

    def ask(self, command):
        self.connection.sendall(f"+${command}#{sum(command.encode()) % 256:02x}".encode())
        reply = b""
        while reply[-3:-2] != b"#":
            received = self.connection.recv(8192)
            assert received, f"the program ended during {command}"
            reply += received
        return reply[reply.index(b"$") + 1 : -3].decode()

    def run_to(self, address, command="c"):
        self.ask(f"Z0,{address:x},4")
        self.ask(f"vCont;{command}")
        self.ask(f"z0,{address:x},4")

    def registers(self):
        values = struct.unpack_from(self.cpu.layout, bytes.fromhex(self.ask("g")))
        return dict(zip(self.cpu.perf_indices, values, strict=True))

    def floats(self):
        return {16 + n: int(self.ask(f"p{number:x}"), 16) for n, number in enumerate(self.cpu.floats)}

    def read(self, start, end):
        pieces = (self.ask(f"m{at:x},{min(2000, end - at):x}") for at in range(start, end, 2000))
        return bytes.fromhex("".join(pieces))

    def step(self, pc):
        """qemu stops in a delay slot, but the kernel reports an interrupt there at the branch."""
        self.ask("s")
        registers = self.registers()
        if self.cpu.is_mips and registers[self.cpu.pc] == pc + 4:
            word = self.word_at(pc)
            if word >> 26 in MIPS_BRANCHES or word & 0xFC00003E == MIPS_JR or word >> 21 == MIPS_BC1:
                self.ask("s")
                return self.registers()
        return registers

    def is_in_stub(self, pc):
        """MIPS stubs enter the resolver as if by a call, having moved the return address to t7."""
        return self.cpu.is_mips and not MOVES_RA_TO_T7.isdisjoint(map(self.word_at, (pc - 4, pc - 8)))

    def _word_at(self, address):
        return struct.unpack(self.cpu.layout[0] + "I", self.read(address, address + 4))[0]

    def return_address(self, registers):
        """Return it as a function finds it on entry."""
        if self.cpu.link is not None:
            return registers[self.cpu.link]
        sp = registers[self.cpu.sp]
        return int.from_bytes(self.read(sp, sp + struct.calcsize(self.cpu.layout[-1])), "little")


@contextmanager
def _started(emulator, arguments, directory):
    # A socket's path has to be short, and the room above the stack has to be readable.
    command = [need(emulator), "-g", "gdb", "-E", f"PADDING={'x' * STACK_ABOVE_TRACED}", *map(str, arguments)]
    with (
        subprocess.Popen(command, cwd=directory, env={}, stdout=subprocess.PIPE, text=True) as process,
        socket.socket(socket.AF_UNIX) as connection,
    ):
        try:
            connection.settimeout(60)
            while connection.connect_ex(str(directory / "gdb")):
                assert process.poll() is None, f"{emulator} did not start"
                time.sleep(0.005)
            yield process, connection
        finally:
            process.kill()


def trace(*, arch, emulator, arguments, directory):
    """Run tests/instructions/program.c, and return each distinct state inside traced()."""
    with _started(emulator, arguments, directory) as (process, connection):
        debugger = Debugger(connection, CPUS[arch])
        debugger.ask("c")
        first, *lines = iter(process.stdout.readline, "\n")
        first, lines = first.split(), [line.split(maxsplit=3) for line in lines]
        mode = arch == "arm"
        traced, interrupted, last, *handlers = (int(address) & ~mode for address in first)
        mappings = [(int(start), int(end), int(offset), path.strip()) for start, end, offset, path in lines]
        debugger.run_to(traced)
        # qemu's signal frames for 64-bit PowerPC are not Linux's.
        signals = [] if arch.startswith("ppc64") else list(zip((SIGHUP, SIGINT), handlers, strict=True))
        return Trace(mappings, *_step(debugger, interrupted, signals, last, mode))


def compile_and_trace(arch, flags, directory, compiler="gcc"):
    """Return the trace of tests/instructions/program.c, with this machine's paths in its mappings."""
    triplet, emulator = TOOLS[arch]
    gcc = need(f"{triplet}-gcc")  # clang links with its tools too.
    command = [
        *([gcc] if compiler == "gcc" else ["clang", f"--target={triplet}"]),
        *flags.split(),
        "-Wl,-z,lazy",
    ]
    sources, library, program = ROOT / "tests/instructions", directory / "library.so", directory / "program"
    run(*command, sources / "library.c", "-fPIC", "-shared", "-o", library)
    run(*command, sources / "program.c", library, "-o", program)
    libc = Path(run(gcc, "-print-file-name=libc.so.6").stdout.strip()).resolve()
    root = Path("/") if triplet in libc.parent.name else libc.parents[1]
    arguments = ["-L", root, "-E", f"LD_LIBRARY_PATH={libc.parent}", program]
    traced = trace(arch=arch, emulator=emulator, arguments=arguments, directory=directory)
    # qemu looks for a file under the root first.
    rooted = {path: root / path.lstrip("/") for *_, path in traced.mappings}
    mappings = [(*place, rooted[path] if rooted[path].exists() else path) for *place, path in traced.mappings]
    return traced._replace(mappings=mappings)


def _step(debugger, interrupted, signals, last, mode):
    cpu, now = debugger.cpu, debugger.registers()
    top = now[cpu.sp] + STACK_ABOVE_TRACED
    shadow = [debugger.return_address(now)]
    delays = [0, 2][: len(signals)]
    stops, trampolines, calls, countdown, resumes, follows = {}, {}, set(), -1, None, False
    for _ in range(MAX_STEPS):
        pc, sp = now[cpu.pc], now[cpu.sp]
        if pc == last:
            assert not signals
            return trampolines, list(stops.values())
        chain = (pc, *reversed(shadow))
        if is_unseen := (chain, sp) not in stops:
            stops[chain, sp] = Stop(now | debugger.floats(), debugger.read(sp, top), chain, follows)
            countdown = delays.pop(0) if pc == interrupted and delays else countdown - 1
        before, follows = now, is_unseen and countdown != 0
        if countdown == 0:
            countdown = -1
            (signal, handler), resumes = signals.pop(0), now
            debugger.run_to(handler, f"C{signal:02x}")
            now = debugger.registers()
            shadow += [pc, debugger.return_address(now)]
            trampolines[shadow[-1] & ~mode] = debugger.read(shadow[-1] & ~mode, shadow[-1] + 16)
            continue
        now = debugger.step(pc)
        if resumes and shadow[-1] == resumes[cpu.pc] and not 0 < now[cpu.pc] - pc < 16:
            # qemu runs sigreturn and the interrupted instruction in one step.
            before, pc, sp, resumes = resumes, shadow.pop(), resumes[cpu.sp], None
            follows = False
        if now[cpu.pc] == shadow[-1] & ~mode:
            shadow.pop()
        elif cpu.link is not None or now[cpu.sp] < sp:
            left = debugger.return_address(now)
            is_new = cpu.link is None or left != before[cpu.link] or (pc, left) in calls
            is_call = is_new and left - pc in cpu.call_sizes and now[cpu.pc] != left & ~mode
            if is_call and not debugger.is_in_stub(pc):
                calls.add((pc, left))
                shadow.append(left)
    raise AssertionError("the program did not reach last()")
