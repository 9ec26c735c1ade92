"""What each command does."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import IO, TYPE_CHECKING

from pyunwind.cli.progress import Progress
from pyunwind.errors import Error
from pyunwind.outputs.files import open_output
from pyunwind.recording import Recording, passes_of
from pyunwind.rule import NOTEWORTHY_SHARE, UNFINISHED, Stop
from pyunwind.workers import reaping_late

if TYPE_CHECKING:
    from pyunwind.outputs.profile import Profile

_RECORDING_OPTIONS = (
    "symfs buildid_dir binaries kallsyms backend replay inline max_stack jobs event pids tids comms cpus time"
)


def run(arguments: Namespace) -> str | None:
    """Run a command. Return the note that it ends with, if any."""
    session = Session(arguments)
    with reaping_late() if len(arguments.files) == 1 else nullcontext():
        getattr(session, arguments.command)()
    return None if arguments.quiet or arguments.command == "doctor" else _unfinished_note(session.stops)


def _unfinished_note(stops: Counter[Stop]) -> str | None:
    total = stops.total()
    unfinished = [(stop, count) for stop, count in stops.most_common() if stop in UNFINISHED]
    share = sum(count for _, count in unfinished) / max(total, 1)
    if share <= NOTEWORTHY_SHARE:
        return None
    reasons = ", ".join(f"{stop} {count / total:.1%}" for stop, count in unfinished)
    return f"{share:.1%} of {total} stacks are unfinished ({reasons}); `pyunwind doctor` says what to do"


class Session:
    """Has a method per command."""

    def __init__(self, arguments: Namespace) -> None:
        self._arguments = arguments
        self._to_stdout = arguments.output in (None, "-")
        self.stops: Counter[Stop] = Counter()

    def script(self) -> None:
        arguments = self._arguments
        if arguments.script:
            self._run_script()
            return
        from pyunwind.outputs.script import ScriptText

        with self._recording(arguments.files[0], streams=True) as recording, self._output() as output:
            passes = passes_of(recording)
            text = ScriptText(
                passes.header,
                passes.names,
                fields=arguments.fields,
                nanoseconds=arguments.ns,
                call_graph=not arguments.hide_call_graph,
                full_paths=arguments.full_source_path,
            )
            passes.write(output, text.chunks)

    def _run_script(self) -> None:
        from pyunwind.compat.runner import run_script

        arguments = self._arguments
        if not self._to_stdout:
            raise Error("a script writes its own output; redirect it with > instead of -o")
        with self._recording(arguments.files[0], streams=True) as recording:
            run_script(passes_of(recording), arguments.script, arguments.script_arguments)

    def fold(self) -> None:
        with self._output() as output:
            self._profile().write_folded(output, self._arguments.weight)

    def flamegraph(self) -> None:
        if (self._arguments.output or "").endswith(".svg"):
            raise Error("the flame graph is an HTML page; for an SVG, give `fold`'s output to flamegraph.pl")
        with self._output(unreadable="out.html") as output:
            self._profile(threads=True).write_flamegraph(output, self._arguments.title)

    def report(self) -> None:
        with self._output() as output:
            width = os.get_terminal_size(output.fileno()).columns if output.isatty() else None
            self._profile().write_report(output, self._arguments.limit, self._arguments.sort, width or None)

    def pprof(self) -> None:
        with self._output(unreadable="out.pb.gz") as output:
            self._profile(lines=True, threads=True).write_pprof(output)

    def inject(self) -> None:
        if self._to_stdout and sys.stdout.isatty():
            raise Error("this output is not for a terminal: give -o small.data")
        with self._recording(self._arguments.files[0]) as recording:
            recording.inject(sys.stdout.buffer if self._to_stdout else self._arguments.output)

    def doctor(self) -> None:
        import json

        from pyunwind.backends import availability
        from pyunwind.outputs.diagnosis import account_text, backend_matrix_text

        with self._output() as output:
            if self._arguments.backends:
                result, as_text = availability(), backend_matrix_text
            else:
                with self._recording(self._arguments.files[0]) as recording:
                    result, as_text = recording.diagnose(), account_text
            output.write(
                (json.dumps(result, indent=2) + "\n" if self._arguments.json else as_text(result)).encode()
            )

    def _profile(self, *, lines: bool = False, threads: bool = False) -> Profile:
        from pyunwind.outputs.profile import Profile

        def profiles() -> Iterator[Profile]:
            for file in self._arguments.files:
                with self._recording(file) as recording:
                    profile = recording.profile(lines=lines, threads=threads)
                yield profile

        return Profile.merge(profiles()) if len(self._arguments.files) > 1 else next(profiles())

    @contextmanager
    def _recording(self, file: str, *, streams: bool = False) -> Iterator[Recording]:
        """`streams` says that output is written while the recording is read, where a bar would disturb it."""
        given = vars(self._arguments)
        options = {name: given[name] for name in _RECORDING_OPTIONS.split() if name in given}
        with (
            Recording(sys.stdin.buffer if file == "-" else file, **options) as recording,
            closing(Progress()) as bar,
        ):
            passes_of(recording).data.protect_from(sys.stdout if self._to_stdout else self._arguments.output)
            in_the_way = streams and self._to_stdout and sys.stdout.isatty()
            if sys.stderr.isatty() and not (self._arguments.quiet or in_the_way):
                recording.progress = bar
            yield recording
            self.stops.update(recording.stops)

    def _output(self, unreadable: str | None = None) -> AbstractContextManager[IO[bytes]]:
        """`unreadable` suggests a file name for output that is of no use on a terminal."""
        if self._to_stdout:
            if unreadable and sys.stdout.isatty():
                raise Error(f"this output is not for a terminal: give -o {unreadable}")
            return open(sys.stdout.fileno(), "wb", closefd=False)
        return open_output(self._arguments.output)
