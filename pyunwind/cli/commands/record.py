"""Record whole stacks into a small perf.data, by running perf and unwinding as it samples."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import TYPE_CHECKING

from pyunwind.cli.flags import Parser, positive
from pyunwind.errors import Error
from pyunwind.outputs.text import printable

if TYPE_CHECKING:
    from pyunwind.cli.session import Session

EXAMPLE = "record -- ./app --its-flag"


def add_flags(parser: Parser) -> None:
    parser.usage = "%(prog)s [options] [perf record's flags, such as -p PID, -a, -e, -F] [-- COMMAND ...]"
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", default="perf.data", help="where the result goes (perf.data)")
    add("-q", "--quiet", action="store_true", help="no summary at the end")
    add("--perf", metavar="PROGRAM", default="perf", help="the perf to run (perf)")
    add("--off-cpu", action="store_true", help="also record where threads wait, for --weight off-cpu")
    add("--join-stacks", action="store_true", help="finish stacks that outran the dump from other samples")
    add("--max-stack", type=positive, metavar="N", help="unwind at most N frames (all)")
    add("--buildid-dir", metavar="DIR", help="the build-id cache to save programs in (~/.debug)")


def parse(parser: Parser, argv: list[str], arguments: Namespace) -> Namespace:
    """Only perf can say which of its flags take a value, and so where the command starts."""
    if argv[:1] in (["-h"], ["--help"]):
        parser.parse_args(argv)
    from pyunwind.collect.perf_flags import Grammar

    ours = {a.option_strings[-1].removeprefix("--"): a.nargs != 0 for a in parser._actions}
    before = argv[: argv.index("--")] if "--" in argv else argv
    finder = Parser(add_help=False, allow_abbrev=False, prog=parser.prog)
    finder.add_argument("--perf", default="perf")
    try:
        grammar = Grammar(finder.parse_known_args(before)[0].perf, ours)
    except Error as error:
        parser.exit(1, f"pyunwind: {printable(str(error))}\n")
    try:
        flags, arguments.words = grammar.split(argv)
    except Error as error:
        parser.error(str(error))
    arguments.perf_flags = [flag for flag in flags if flag.name not in ours]
    return parser.parse_args([flag.word for flag in flags if flag.name in ours], arguments)


def run(session: Session) -> None:
    from pyunwind.collect.perf_flags import completed
    from pyunwind.collect.record import record

    arguments = session.arguments
    if arguments.buildid_dir:
        os.makedirs(arguments.buildid_dir, exist_ok=True)
    flags = completed(arguments.perf, arguments.perf_flags, off_cpu=arguments.off_cpu)
    stops, arguments.status = record(
        arguments.perf, flags, arguments.words, arguments.output, session.say, **session.options
    )
    session.stops.update(stops)
    size = os.path.getsize(arguments.output) / 1e6
    session.say(f"wrote {stops.total()} samples to {arguments.output} ({size:.1f} MB)")
