"""Sampling and unwinding the calling thread, through the capture stub built from stubs/."""

from __future__ import annotations

import ctypes
import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.binary.elf.file import Elf
from pyunwind.errors import Error
from pyunwind.native.loading import bundled
from pyunwind.remote.procfs import read_maps
from pyunwind.remote.registers import Registers
from pyunwind.remote.space import AddressSpace
from pyunwind.unwinder import Unwinder

if TYPE_CHECKING:
    from pyunwind.frames import Stack

STUB_NAME = "libcapture.so"
MAX_STACK_SIZE = 1 << 28

_idle: dict[tuple[int, str], tuple[AddressSpace, Unwinder]] = {}
"""Per process and backend, an unwinder that no call is using."""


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
    stub = _load_stub(STUB_NAME)
    words = (ctypes.c_size_t * stub.mask.bit_count())()
    dump = ctypes.create_string_buffer(stack_size)
    pid = os.getpid()
    ends = [line.end for line in read_maps(pid)[1]]
    size = stub.library.pyunwind_capture(
        words, dump, stack_size, (ctypes.c_size_t * len(ends))(*ends), len(ends)
    )

    # Taken out while in use, since another thread, or a signal handler on this one, may call meanwhile.
    idle = _idle.pop((pid, backend), None)
    space, unwinder = idle or _start(stub.arch, pid, backend)
    space.reload()
    stack = unwinder.unwind(
        Registers.from_perf(stub.arch, stub.mask, list(words)), ctypes.string_at(dump, size)
    )
    _idle[pid, backend] = (space, unwinder)
    return stack


def _start(arch: str, pid: int, backend: str) -> tuple[AddressSpace, Unwinder]:
    space = AddressSpace(arch, pid=pid)
    return space, Unwinder(space, backend=backend)


@cache
def _load_stub(name: str) -> _Stub:
    try:
        with bundled(name) as path:
            # PyDLL keeps the GIL, so that no Python thread unmaps memory during the copy.
            library, image = ctypes.PyDLL(path), Path(path).read_bytes()
    except OSError as error:
        raise Error(
            f"capture() needs its stub, which is built when pyunwind is installed with a C compiler: {error}"
        ) from error
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    library.pyunwind_capture.argtypes = [pointer, pointer, size, pointer, size]
    library.pyunwind_capture.restype = size
    # uname names the kernel's architecture, which is not a 32-bit process's.
    arch = Elf(image).arch
    if arch is None:
        raise Error("capture() does not support this machine's architecture")
    return _Stub(library, arch.name, ctypes.c_uint64.in_dll(library, "pyunwind_register_mask").value)
