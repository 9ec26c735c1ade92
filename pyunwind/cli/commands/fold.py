"""Print folded stacks, one line per distinct stack."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.cli.flags import Parser
from pyunwind.cli.profile_flags import add_profile_flags, merged_profile

if TYPE_CHECKING:
    from pyunwind.cli.session import Session

EXAMPLE = "fold perf.data > out.folded"


def add_flags(parser: Parser) -> None:
    add_profile_flags(parser, weight="samples")


def run(session: Session) -> None:
    with session.output() as output:
        merged_profile(session, session.arguments.files).write_folded(output)
