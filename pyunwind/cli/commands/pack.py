"""Write one archive with a recording and all the files that unwinding and naming it need."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyunwind.cli.flags import Parser, add_files, add_finding

if TYPE_CHECKING:
    from pyunwind.cli.session import Session

EXAMPLE = "pack --from root@board -i /tmp/perf.data -o board.tar.zst"
DEFAULT_NAME = "perf.tar.zst"


def add_flags(parser: Parser) -> None:
    add_files(parser)
    add_finding(parser)
    add = parser.add_argument_group("packing").add_argument
    add(
        "--from",
        dest="host",
        metavar="HOST",
        help="fetch the files over ssh, and the recording too unless it is here",
    )
    add("--no-stack-bytes", action="store_true", help="unwind now, and leave the stack dumps out")


def run(session: Session) -> None:
    from pyunwind.collect.pack import pack
    from pyunwind.outputs.files import open_output

    arguments = session.arguments
    # As private as a recording, which it holds.
    opened = session.output(DEFAULT_NAME) if session.to_stdout else open_output(arguments.output, mode=0o600)
    with opened as output:
        packed = pack(
            arguments.files[0],
            output,
            arguments.output or "",
            host=arguments.host,
            keeps_stack_bytes=not arguments.no_stack_bytes,
            say=session.say,
            **session.options,
        )
    for missing in packed.missing:
        session.say(f"not found, and not in the pack: {missing}")
    if packed.has_stack_bytes:
        session.say(
            "the pack holds copies of the stacks, with any secrets on them; --no-stack-bytes does not"
        )
