"""Running perf, and unwinding its samples as they arrive."""

from __future__ import annotations

import os
import signal
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any, NamedTuple

from pyunwind.binary.finding.wanted import Wanted
from pyunwind.collect.cache import Cache
from pyunwind.collect.children import Command, Perf
from pyunwind.collect.generated import Runtimes
from pyunwind.collect.mapped import HeldFiles
from pyunwind.collect.perf_flags import GivenFlag, has_target
from pyunwind.collect.result import Result, check_output
from pyunwind.collect.saving import Saver
from pyunwind.collect.stack_pages import StackPages
from pyunwind.collect.tap import Tap
from pyunwind.collect.unwinding import Unwinding
from pyunwind.collect.watching import Watcher
from pyunwind.errors import FormatError
from pyunwind.rule import Stop

GRACE_SECONDS = 1
"""How long a command may outlast the recording before it gets SIGTERM, as it would from perf."""
EXIT_SECONDS = 10
"""How long we then wait for what it writes at exit, before finishing the file without."""
PRIORITY = 10
"""Among the dozens of threads of a parallel compiler, an equal share of the CPUs is too little to keep up."""


class Outcome(NamedTuple):
    stops: Counter[Stop]
    status: int
    """The command's exit status, or 0."""


def record(
    program: str,
    flags: list[GivenFlag],
    words: list[str],
    path: str,
    say: Callable[[str], None],
    **options: Any,
) -> Outcome:
    """Record with the perf `program`, while the command `words` runs. `options` are those of `Unwinding`.

    This takes over the process's signals, and is for the command line alone.
    """
    check_output(path)
    if not (words or has_target(flags)):
        flags = [*flags, GivenFlag("all-cpus")]  # As perf does.
    with ExitStack() as resources:
        command = Command(words) if words else None
        if command:
            resources.callback(_end, command)
            flags = flags if has_target(flags) else [*flags, GivenFlag("pid", str(command.pid))]
        is_ahead = _raise_priority()
        perf = resources.enter_context(closing(Perf(program, flags)))
        received = _stop_on_signals(perf, command)
        os.environ.pop("DEBUGINFOD_URLS", None)  # Samples cannot wait for a download.

        values = dict(flags)
        saved = os.urandom(16).hex()
        copies = "no-buildid-cache" not in values
        if not copies:  # JIT maps are still needed until the end.
            options["buildid_dir"] = resources.enter_context(tempfile.TemporaryDirectory(prefix="pyunwind-"))
        cache, held = Cache(options.get("buildid_dir"), saved), resources.enter_context(closing(HeldFiles()))
        clock = (values["clockid"] or "").lower().removeprefix("clock_")
        saver = Saver(cache, held, copies=copies)
        runtimes = Runtimes(cache, saver.later, with_times=clock in ("1", "mono", "monotonic"))
        watcher = Watcher(perf, command, held, runtimes, is_delayed="delay" in values)
        resources.callback(watcher.close)
        tap = resources.enter_context(closing(Tap(perf.output, path, watcher.notice)))

        def held_path(wanted: Wanted) -> str | None:
            watcher.catch_up()
            return held.path(wanted)

        unwinding = None
        with suppress(FormatError):
            unwinding = resources.enter_context(closing(Unwinding(tap, held_path, **options)))
        watcher.catch_up()
        if not unwinding or (tap.has_ended and not watcher.perf_is_ready):
            perf.stop()
            raise KeyboardInterrupt(received[0]) if received else perf.failure()
        if is_ahead:  # This thread would interrupt perf for each small piece that it writes.
            with suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        result = Result(path, unwinding, saver, saved, command.pid if command else None)
        resources.callback(result.close)
        for batch, stacks in unwinding.live(at_once=StackPages().bring_in):
            watcher.catch_up()
            result.add(batch, stacks, list(runtimes.pids))
        watcher.catch_up()
        watcher.close()

        if command and not command.ends_within(GRACE_SECONDS):
            command.send(signal.SIGTERM)
            command.ends_within(EXIT_SECONDS)
        runtimes.save_all()
        saver.finish()
        if result.postponed.count and runtimes.has_names:
            result.revise(unwinding.again(result.postponed.source(), saved))
            saver.finish()
        if perf.has_failed() and not received:
            raise perf.failure()
        for line in perf.messages():
            say(f"perf: {line}")
        return Outcome(result.stops, command.wait() if command else 0)


def _raise_priority() -> bool:
    """It holds for the threads and the perf that start from here on. Tell whether we may."""
    try:
        os.nice(-PRIORITY)
    except OSError:
        return False
    return True


def _stop_on_signals(perf: Perf, command: Command | None) -> list[int]:
    """Return the list to which those that come are added."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        perf.stop()
        if command and number != signal.SIGINT:  # Ctrl-C has reached the command too.
            command.send(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # A shell's background job ignores SIGINT, and yet `kill -INT` is how scripts end perf.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    return received


def _end(command: Command) -> None:
    command.send(signal.SIGTERM)
    command.wait()
