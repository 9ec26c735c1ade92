"""What a running command opens: its recordings and its output."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import IO

from pyunwind.cli.process import say
from pyunwind.cli.progress import Progress
from pyunwind.errors import Error
from pyunwind.outputs.files import open_output
from pyunwind.recording import Recording, passes_of
from pyunwind.rule import NOTEWORTHY_SHARE, UNFINISHED, Stop

_RECORDING_OPTIONS = Recording.__init__.__kwdefaults__ or {}
"""A flag has the name of its keyword."""


def run(arguments: Namespace) -> str | None:
    """Run a command. Return the note that it ends with, if any."""
    session = Session(arguments)
    arguments.run(session)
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
    """One run of a command."""

    def __init__(self, arguments: Namespace) -> None:
        self.arguments = arguments
        self.options = {name: value for name, value in vars(arguments).items() if name in _RECORDING_OPTIONS}
        self.to_stdout = arguments.output in (None, "-")
        self.stops: Counter[Stop] = Counter()

    passes = staticmethod(passes_of)

    def say(self, text: str) -> None:
        """Tell the user something that is neither a result nor a warning."""
        if not self.arguments.quiet:
            say(text)

    @contextmanager
    def recording(self, file: str, *, streams: bool = False) -> Iterator[Recording]:
        """`streams` says that output is written while the recording is read, where a bar would disturb it."""
        with (
            Recording(sys.stdin.buffer if file == "-" else file, **self.options) as recording,
            closing(Progress()) as bar,
        ):
            passes_of(recording).data.protect_from(sys.stdout if self.to_stdout else self.arguments.output)
            in_the_way = streams and self.to_stdout and sys.stdout.isatty()
            if sys.stderr.isatty() and not (self.arguments.quiet or in_the_way):
                recording.progress = bar
            yield recording
            self.stops.update(recording.stops)

    def output(self, unreadable: str | None = None) -> AbstractContextManager[IO[bytes]]:
        """`unreadable` suggests a file name for output that is of no use on a terminal."""
        if self.to_stdout:
            if unreadable and sys.stdout.isatty():
                raise Error(f"this output is not for a terminal: give -o {unreadable}")
            return open(sys.stdout.fileno(), "wb", closefd=False)
        return open_output(self.arguments.output)
