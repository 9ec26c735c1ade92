"""List the top functions."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from pyunwind.cli.flags import Parser, add_common, positive
from pyunwind.cli.profiling import merged_profile

if TYPE_CHECKING:
    from pyunwind.cli.session import Session

EXAMPLE = "report perf.data --sort total -n 10"


def add_flags(parser: Parser) -> None:
    add_common(parser, merges=True)
    parser.add_argument(
        "-n", "--limit", type=positive, default=30, metavar="N", help="functions to list (30)"
    )
    parser.add_argument(
        "--sort", choices=("self", "total"), default="self", help="the share to rank by (self)"
    )


def run(session: Session) -> None:
    with session.output() as output:
        width = os.get_terminal_size(output.fileno()).columns if output.isatty() else None
        merged_profile(
            session,
        ).write_report(output, session.arguments.limit, session.arguments.sort, width or None)
