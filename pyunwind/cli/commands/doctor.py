"""Say why stacks are unfinished, and what to do."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.cli.flags import Parser, add_common

if TYPE_CHECKING:
    from pyunwind.cli.session import Session

EXAMPLE = "doctor perf.data --symfs sysroot"


def add_flags(parser: Parser) -> None:
    add_common(parser)
    parser.add_argument("--json", action="store_true", help="print the account as JSON")
    parser.add_argument(
        "--backends", action="store_true", help="list the backends of each architecture instead"
    )


def run(session: Session) -> None:
    import json

    from pyunwind.backends import availability
    from pyunwind.doctor.text import account_text, backend_matrix_text

    with session.output() as output:
        if session.arguments.backends:
            result, as_text = availability(), backend_matrix_text
        else:
            with session.recording(session.arguments.files[0]) as recording:
                result, as_text = recording.diagnose(), account_text
        output.write(
            (json.dumps(result, indent=2) + "\n" if session.arguments.json else as_text(result)).encode()
        )
