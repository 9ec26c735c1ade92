"""Write an interactive flame graph."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.cli.flags import Parser, add_common
from pyunwind.cli.profiling import merged_profile
from pyunwind.errors import Error

if TYPE_CHECKING:
    from pyunwind.cli.session import Session

EXAMPLE = "flamegraph perf.data -o out.html"


def add_flags(parser: Parser) -> None:
    add_common(parser, merges=True)
    parser.add_argument("--title", help="the page's heading")


def run(session: Session) -> None:
    if (session.arguments.output or "").endswith(".svg"):
        raise Error("the flame graph is an HTML page; for an SVG, give `fold`'s output to flamegraph.pl")
    with session.output(unreadable="out.html") as output:
        merged_profile(session, threads=True).write_flamegraph(output, session.arguments.title)
