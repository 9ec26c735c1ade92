"""List each function's share of two recordings, and the change."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.cli.flags import Parser
from pyunwind.cli.profile_flags import add_limit, add_profile_flags, merged_profile, terminal_width
from pyunwind.errors import Error

if TYPE_CHECKING:
    from pyunwind.cli.session import Session

EXAMPLE = "diff before.data after.data"


def add_flags(parser: Parser) -> None:
    add_profile_flags(parser)
    parser.usage = "%(prog)s [options] [BEFORE] [AFTER]"
    add_limit(parser)
    parser.add_argument(
        "-s",
        "--sort",
        choices=("self", "total"),
        default="self",
        help="the share whose change ranks a row (self)",
    )


def run(session: Session) -> None:
    arguments = session.arguments
    *earlier, last = arguments.files
    if len(earlier) > 1:
        raise Error(f"diff compares two recordings, but {len(arguments.files)} were given")
    with session.output() as output:
        # `perf record` keeps the recording that it replaces under this name, and `perf diff` starts from it.
        before = merged_profile(session, earlier or ["perf.data.old"], read_code=True)
        after = merged_profile(session, [last], read_code=True)
        after.write_diff(output, before, arguments.limit, arguments.sort, terminal_width(output))
