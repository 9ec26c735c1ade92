"""Print folded stacks, one line per distinct stack."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.cli.flags import Parser, add_common
from pyunwind.cli.profiling import merged_profile

if TYPE_CHECKING:
    from pyunwind.cli.session import Session

EXAMPLE = "fold perf.data > out.folded"


def add_flags(parser: Parser) -> None:
    add_common(parser, merges=True)
    parser.add_argument(
        "--weight", choices=("samples", "period"), default="samples", help="what the numbers count (samples)"
    )


def run(session: Session) -> None:
    with session.output() as output:
        merged_profile(
            session,
        ).write_folded(output, session.arguments.weight)
