"""The `pyunwind` command."""

from __future__ import annotations

import gc
import os
import signal
import sys
import warnings
from contextlib import suppress
from functools import cache

from pyunwind.cli.arguments import parse
from pyunwind.errors import Error, RecordingWarning
from pyunwind.outputs.text import printable

KILLED_BY = 128
"""Plus the signal's number, as a shell reports it."""
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def main() -> None:
    """Run the command line and exit."""
    arguments = parse(sys.argv[1:])
    _tune_memory()
    _import_numpy_without_threads()
    from pyunwind.cli import commands

    said: set[str] = set()

    def say_once(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in said:
            said.add(str(message))
            _say(f"warning: {message}")

    warnings.simplefilter("always", RecordingWarning)
    warnings.showwarning = say_once
    _explain_bus_errors()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _interrupt)
    status = 0
    try:
        if note := commands.run(arguments):
            _say(note)
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(0)  # Whoever read the output has seen enough.
    except KeyboardInterrupt as interrupt:
        status = KILLED_BY + (interrupt.args or [signal.SIGINT])[0]
    except (Error, OSError, MemoryError) as error:
        _say(_describe(error))
        status = 1
    if getattr(arguments, "script", None):
        sys.exit(status)  # The user's script may have files to flush and exit handlers.
    os._exit(status)  # Freeing every object first would only take time.


def _interrupt(number: int, _: object) -> None:
    """End as on Ctrl-C, which removes a half-written output and stops the workers."""
    raise KeyboardInterrupt(number)


def _tune_memory() -> None:
    # Nearly all that we allocate lives to the end, and scanning it again and again takes a fifth of a run.
    gc.set_threshold(1_000_000)
    from ctypes import CDLL

    # glibc would hand each large array back to the kernel, and fault the next one in afresh.
    if mallopt := getattr(CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 256 << 20)


def _import_numpy_without_threads() -> None:
    """OpenBLAS starts a spinning thread per core as it loads, and nothing here does linear algebra."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        __import__("numpy")
        del os.environ["OPENBLAS_NUM_THREADS"]


@cache
def _explain_bus_errors() -> object:
    """Reading a mapped file past its new end raises SIGBUS. The cache keeps the handler alive.

    One set with `signal.signal` would never run: it waits for the faulting instruction to finish.
    """
    import ctypes
    import signal

    @ctypes.CFUNCTYPE(None, ctypes.c_int)  # type: ignore[untyped-decorator]
    def handler(_: int) -> None:
        _say("the recording or a binary was truncated, or its disk failed, while it was being read")
        os._exit(1)

    ctypes.CDLL(None).signal(signal.SIGBUS, handler)
    return handler


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return "out of memory" if isinstance(error, MemoryError) else str(error)


def _say(text: str) -> None:
    with suppress(OSError):
        print(f"pyunwind: {printable(text)}", file=sys.stderr, flush=True)
