"""Settings of the whole process, which the command may make and the library must not."""

from __future__ import annotations

import ctypes
import gc
import mmap
import os
import resource
import signal
import sys
from contextlib import suppress
from functools import cache

from pyunwind.outputs.files import remove_scratch_files
from pyunwind.outputs.text import printable

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3
"""From glibc's malloc.h."""
HUGE_PAGE, HEAP_BYTES = 2 << 20, 192 << 20
_USUAL_THRESHOLDS = gc.get_threshold()


def say(text: str) -> None:
    with suppress(OSError):
        print(f"pyunwind: {printable(text)}", file=sys.stderr, flush=True)


def tune_for_speed() -> None:
    """Call this before NumPy is imported."""
    # Nearly all that we allocate lives to the end, and scanning it again and again takes a fifth of a run.
    gc.set_threshold(1_000_000)
    # glibc would hand each large array back to the kernel, and fault the next one in afresh.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 256 << 20)
        if all(resource.getrlimit(kind)[0] < 0 for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)):
            _reserve_heap_in_huge_pages()
        mallopt(M_TOP_PAD, 16 << 20)
    # OpenBLAS starts a spinning thread per core as it loads, and nothing here does linear algebra.
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        __import__("numpy")
        del os.environ["OPENBLAS_NUM_THREADS"]


def _reserve_heap_in_huge_pages() -> None:
    """Faulting the heap in by 4 KiB takes a tenth of a run. This reserves address space, not memory."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    libc.mallopt(M_TOP_PAD, HEAP_BYTES)
    if block := libc.malloc(8 * HUGE_PAGE):
        start = ctypes.c_void_p(-(-block // HUGE_PAGE) * HUGE_PAGE)
        libc.madvise(start, ctypes.c_size_t(HEAP_BYTES), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))


def collect_garbage_as_usual() -> None:
    """For a user's script, whose garbage may be cyclic. What we have made so far is still not scanned."""
    gc.freeze()
    gc.set_threshold(*_USUAL_THRESHOLDS)


def _interrupt(number: int, _: object) -> None:
    raise KeyboardInterrupt(number)


def end_cleanly_on_signals() -> None:
    """End by an exception, which removes a half-written output and stops the workers."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _interrupt)


def leave_first_interrupt() -> None:
    """The first Ctrl-C is for the `perf record` that feeds a pipe: it ends the input, and we finish."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_DFL:
        signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, _interrupt))


@cache
def explain_bus_errors() -> object:
    """Reading a mapped file past its new end raises SIGBUS. The cache keeps the handler alive.

    One set with `signal.signal` would never run: it waits for the faulting instruction to finish.
    """

    @ctypes.CFUNCTYPE(None, ctypes.c_int)  # type: ignore[untyped-decorator]
    def handler(_: int) -> None:
        say("the recording or a binary was truncated, or its disk failed, while it was being read")
        remove_scratch_files()
        os._exit(1)

    ctypes.CDLL(None).signal(signal.SIGBUS, handler)
    return handler
