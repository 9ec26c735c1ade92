"""Write an interactive flame graph."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from pyunwind.cli.flags import Parser
from pyunwind.cli.profile_flags import add_profile_flags, merged_profile
from pyunwind.errors import Error

if TYPE_CHECKING:
    from pyunwind.cli.session import Session

EXAMPLE = "flamegraph perf.data -o out.html"


def add_flags(parser: Parser) -> None:
    add_profile_flags(parser)
    parser.add_argument("--title", help="the page's heading (the recording's name)")
    parser.add_argument(
        "--base", action="append", metavar="BEFORE", help="colour by the change since this recording"
    )


def run(session: Session) -> None:
    arguments = session.arguments
    if (arguments.output or "").endswith(".svg"):
        raise Error("the flame graph is an HTML page; for an SVG, give `fold`'s output to flamegraph.pl")
    with session.output(unreadable="out.html") as output:
        read = partial(merged_profile, session, threads=True, advice=True, read_code=True)
        base = read(arguments.base) if arguments.base else None
        read(arguments.files).write_flamegraph(output, arguments.title, base=base)
