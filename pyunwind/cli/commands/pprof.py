"""Write a profile for `go tool pprof`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.cli.flags import Parser
from pyunwind.cli.profile_flags import add_profile_flags, merged_profile

if TYPE_CHECKING:
    from pyunwind.cli.session import Session

EXAMPLE = "pprof perf.data -o out.pb.gz"


def add_flags(parser: Parser) -> None:
    add_profile_flags(parser)


def run(session: Session) -> None:
    with session.output(unreadable="out.pb.gz") as output:
        merged_profile(session, session.arguments.files, lines=True, threads=True).write_pprof(output)
