"""Write a profile for `go tool pprof`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.cli.flags import Parser, add_common
from pyunwind.cli.profiling import merged_profile

if TYPE_CHECKING:
    from pyunwind.cli.session import Session

EXAMPLE = "pprof perf.data -o out.pb.gz"


def add_flags(parser: Parser) -> None:
    add_common(parser, merges=True)


def run(session: Session) -> None:
    with session.output(unreadable="out.pb.gz") as output:
        merged_profile(session, lines=True, threads=True).write_pprof(output)
