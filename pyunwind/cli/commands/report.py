"""List the top functions, or the callers or callees of one."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from pyunwind.cli.flags import Parser
from pyunwind.cli.profile_flags import add_limit, add_profile_flags, merged_profile, terminal_width

if TYPE_CHECKING:
    from pyunwind.cli.session import Session

EXAMPLE = "report perf.data --sort total -n 10"


def _sort(text: str) -> str:
    from pyunwind.profiles.sort_keys import read_sort

    try:
        read_sort(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def add_flags(parser: Parser) -> None:
    add_profile_flags(parser)
    add_limit(parser)
    parser.add_argument(
        "-s",
        "--sort",
        type=_sort,
        default="self",
        metavar="KEY,...",
        help="what a row is: comm, pid, tid, dso, sym, srcline (dso,sym); and its rank: self, total (self)",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--callers", metavar="NAME", help="list what calls this function")
    add("--callees", metavar="NAME", help="list what this function calls")


def run(session: Session) -> None:
    from pyunwind.profiles.sort_keys import read_sort

    arguments = session.arguments
    keys, _ = read_sort(arguments.sort)
    with session.output() as output:
        lines, threads = "srcline" in keys, "pid" in keys or "tid" in keys
        profile = merged_profile(session, arguments.files, lines=lines, threads=threads, read_code=True)
        neighbours = {"callers": arguments.callers, "callees": arguments.callees}
        profile.write_report(output, arguments.limit, arguments.sort, terminal_width(output), **neighbours)
