"""Write an interactive flame graph."""

from __future__ import annotations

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
        base = merged_profile(session, arguments.base, threads=True, advice=True) if arguments.base else None
        profile = merged_profile(session, arguments.files, threads=True, advice=True)
        profile.write_flamegraph(output, arguments.title, base=base)
