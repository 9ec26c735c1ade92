"""Stop a process, print the stack of each thread, and let it go on. It needs the right to ptrace.

python live_stacks.py PID [libdw|libunwind]
"""

import ctypes
import os
import sys
from contextlib import ExitStack, contextmanager, suppress

from core_stacks import registers_from

import pyunwind
from pyunwind.native import libdw, libunwind

CURSORS = {"libdw": libdw.Cursor, "libunwind": libunwind.Cursor}
PTRACE_DETACH, PTRACE_GETREGSET, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4204, 0x4206, 0x4207
NT_PRSTATUS, WAIT_FOR_THREADS = 1, 0x40000000  # The second is __WALL.
NARROW = ("x86", "arm", "ppc32")

libc = ctypes.CDLL(None, use_errno=True)
libc.ptrace.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p]


def ptrace(request, tid, address=0, data=0):
    if libc.ptrace(request, tid, address, data) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def stopped(tid):
    ptrace(PTRACE_SEIZE, tid)
    ptrace(PTRACE_INTERRUPT, tid)
    _, status = os.waitpid(tid, WAIT_FOR_THREADS)
    try:
        yield tid
    finally:
        is_our_stop = status >> 16  # If a signal stopped it first, that must still be delivered.
        ptrace(PTRACE_DETACH, tid, 0, 0 if is_our_stop else os.WSTOPSIG(status))


class Thread:
    """The accessors of a stopped thread."""

    def __init__(self, tid, arch, memory):
        words = ((ctypes.c_uint32 if arch in NARROW else ctypes.c_uint64) * 64)()
        iovec = (ctypes.c_size_t * 2)(ctypes.addressof(words), ctypes.sizeof(words))
        ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, iovec)
        self.registers, self.memory = registers_from(arch, words), memory

    def pc(self):
        return self.registers.pc

    def register(self, number):
        return self.registers.get(number)

    def read(self, address, size):
        try:
            return os.pread(self.memory.fileno(), size, address)
        except (OSError, OverflowError):
            return b""


def main(pid, library="libdw"):
    with ExitStack() as held:
        tids = []
        for name in os.listdir(f"/proc/{pid}/task"):
            with suppress(ProcessLookupError):  # It has just exited.
                tids.append(held.enter_context(stopped(int(name))))
        space = held.enter_context(pyunwind.AddressSpace.from_pid(int(pid)))
        memory = held.enter_context(open(f"/proc/{pid}/mem", "rb"))
        for tid in tids:
            print(f"thread {tid}:")
            with CURSORS[library](space, Thread(tid, space.arch, memory)) as cursor:
                while not cursor.stop:
                    name = "<signal handler called>" if cursor.is_signal_frame else cursor.name or "?"
                    print(f"  {cursor.pc:#x} {name}")
                    cursor.step()
                print(f"  ({cursor.stop})")


if __name__ == "__main__":
    main(*sys.argv[1:])
