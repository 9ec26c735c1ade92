"""Write a small perf.data with callchains in place of stack dumps."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from pyunwind.cli.flags import Parser, add_common
from pyunwind.errors import Error

if TYPE_CHECKING:
    from pyunwind.cli.session import Session

EXAMPLE = "inject -i perf.data -o small.data"


def add_flags(parser: Parser) -> None:
    add_common(parser, selects=False)


def run(session: Session) -> None:
    if session.to_stdout and sys.stdout.isatty():
        raise Error("this output is not for a terminal: give -o small.data")
    with session.recording(session.arguments.files[0]) as recording:
        recording.inject(sys.stdout.buffer if session.to_stdout else session.arguments.output)
