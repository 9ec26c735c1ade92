"""Sampling and unwinding the calling thread, through the capture stub built from stubs/."""

from __future__ import annotations

import ctypes
import os
import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.binary.elf.file import Elf
from pyunwind.errors import Error
from pyunwind.unwinder import AddressSpace, Registers, Unwinder

if TYPE_CHECKING:
    from pyunwind.frames import Stack

STUB_PATH = os.path.join(os.path.dirname(__file__), "native", "lib", "libcapture.so")
MAX_STACK_SIZE = 1 << 28

_Code = tuple[int, int, int, str]
"""An executable mapping: start, end, offset and path."""

_idle: dict[str, tuple[list[_Code], Unwinder]] = {}
"""Per backend, an unwinder that no call is using, and the mappings that it was made for."""


class _Stub(NamedTuple):
    library: ctypes.CDLL
    arch: str
    mask: int


def capture(*, backend: str = "auto", stack_size: int = 8192) -> Stack:
    """Return the calling thread's native stack. It starts in the stub, which ctypes called.

    As with `perf record --call-graph dwarf,SIZE`, at most `stack_size` bytes of the stack are copied.
    """
    if not 0 <= stack_size <= MAX_STACK_SIZE:
        raise Error(f"stack_size must lie between 0 and {MAX_STACK_SIZE}, not {stack_size}")
    stub = _load_stub(STUB_PATH)
    words = (ctypes.c_size_t * stub.mask.bit_count())()
    dump = ctypes.create_string_buffer(stack_size)
    code, ends = _read_mappings()
    size = stub.library.pyunwind_capture(
        words, dump, stack_size, (ctypes.c_size_t * len(ends))(*ends), len(ends)
    )

    # Taken out while in use, since another thread, or a signal handler on this one, may call meanwhile.
    known_code, unwinder = _idle.pop(backend, (None, None))
    if unwinder is None or known_code != code:
        space = AddressSpace(stub.arch, pid=os.getpid())
        for mapping in code:
            space.map(*mapping)
        unwinder = Unwinder(space, backend=backend)
    stack = unwinder.unwind(
        Registers.from_perf(stub.arch, stub.mask, list(words)), ctypes.string_at(dump, size)
    )
    _idle[backend] = (code, unwinder)
    return stack


@cache
def _load_stub(path: str) -> _Stub:
    try:
        # PyDLL keeps the GIL, so that no Python thread unmaps memory during the copy.
        library = ctypes.PyDLL(path)
    except OSError as error:
        raise Error(
            f"capture() needs its stub, which is built when pyunwind is installed with a C compiler: {error}"
        ) from error
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    library.pyunwind_capture.argtypes = [pointer, pointer, size, pointer, size]
    library.pyunwind_capture.restype = size
    # uname names the kernel's architecture, which is not a 32-bit process's.
    arch = Elf(Path(path).read_bytes()).arch
    if arch is None:
        raise Error("capture() does not support this machine's architecture")
    return _Stub(library, arch.name, ctypes.c_uint64.in_dll(library, "pyunwind_register_mask").value)


def _read_mappings() -> tuple[list[_Code], list[int]]:
    """Return this process's executable mappings, and the ends of all its mappings."""
    # The first is empty once the main thread has exited; qemu-user does not emulate the second.
    text = Path("/proc/self/maps").read_bytes() or Path("/proc/thread-self/maps").read_bytes()
    rows = re.findall(rb"(?m)^(\w+)-(\w+) ..(.). (\w+) \S+ \d+ *(.*)$", text)
    code = [
        (int(start, 16), int(end, 16), int(offset, 16), os.fsdecode(path) or "//anon")
        for start, end, execute, offset, path in rows
        if execute == b"x"
    ]
    return code, [int(row[1], 16) for row in rows]
