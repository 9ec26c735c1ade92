"""A command from its start to its exit status: warnings, errors and signals."""

from __future__ import annotations

import os
import signal
import stat
import sys
import warnings
from argparse import Namespace
from contextlib import nullcontext, suppress

from pyunwind.cli.arguments import parse
from pyunwind.errors import Error, RecordingWarning
from pyunwind.perfdata.scout import scouting

KILLED_BY = 128
"""Plus the signal's number, as a shell reports it."""


def run_and_exit() -> None:
    _fill_closed_streams()
    arguments = parse(sys.argv[1:])
    has_idle_core = arguments.files and getattr(arguments, "jobs", 1) > 1
    with scouting(arguments.files[0]) if has_idle_core else nullcontext():
        status = _run(arguments)
    if getattr(arguments, "script", None):
        sys.exit(status)  # The user's script may have files to flush and exit handlers.
    os._exit(status)  # Freeing every object first would only take time.


def _run(arguments: Namespace) -> int:
    from pyunwind.cli import process

    if any(map(_is_pipe, arguments.files)):
        process.leave_first_interrupt()
    process.tune_for_speed()
    from pyunwind.cli import session

    said: set[str] = set()

    def say_once(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in said:
            said.add(str(message))
            process.say(f"warning: {message}")

    warnings.simplefilter("always", RecordingWarning)
    warnings.showwarning = say_once
    process.explain_bus_errors()
    status = 0
    try:
        process.end_cleanly_on_signals()
        if note := session.run(arguments):
            process.say(note)
        sys.stdout.flush()
        status = getattr(arguments, "status", 0)  # `record` ends as its command did.
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Whoever read the output has seen enough.
    except KeyboardInterrupt as interrupt:
        status = KILLED_BY + (interrupt.args or [signal.SIGINT])[0]
    except (Error, OSError, MemoryError) as error:
        process.say(_describe(error))
        status = 1
    return status


def _fill_closed_streams() -> None:
    """Otherwise the next file that is opened would take the descriptor, and get our messages."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115 (it is needed to the end)


def _is_pipe(file: str) -> bool:
    with suppress(OSError):
        return stat.S_ISFIFO(os.stat(0 if file == "-" else file).st_mode)
    return False


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return "out of memory" if isinstance(error, MemoryError) else str(error)
