"""Print every sample's stack as `perf script` does, or run a perf script on them."""

from __future__ import annotations

import os
import sys
import time
from argparse import BooleanOptionalAction, Namespace
from functools import partial
from typing import TYPE_CHECKING

from pyunwind.cli.flags import Parser, add_common, parse_flags, with_files, words
from pyunwind.cli.profile_flags import add_filters, stack_filter
from pyunwind.errors import Error

if TYPE_CHECKING:
    from pyunwind.cli.session import Session
    from pyunwind.engine.passes import Passes
    from pyunwind.outputs.script.samples import Style

EXAMPLE = "script -i perf.data --symfs sysroot -F comm,tid,time,ip,sym,dso"


def add_flags(parser: Parser) -> None:
    add_common(parser)
    add_filters(parser)
    add = parser.add_argument_group("output").add_argument
    add(
        "-F",
        "--fields",
        action="append",
        default=[],
        metavar="FIELD,...",
        help=(
            "what to print, or with + and - what to change: comm, pid, tid, cpu, misc, time, period, event, "
            "trace, addr, ip, sym, symoff, dso, dsoff, srcline, uregs, srccode; and stop (why the stack "
            "ends), method (how a frame was found)"
        ),
    )
    add("--ns", action="store_true", help="print times to the nanosecond")
    clock = partial(add, dest="clock", action="store_const", default="absolute")
    clock("--reltime", const="relative", help="count time from the first line")
    clock("--deltatime", const="delta", help="count time from the line before")
    add("-G", "--hide-call-graph", action="store_true", help="print only the sampled frame")
    add("--full-source-path", action="store_true", help="print srcline with its folders")
    add("--demangle", action=BooleanOptionalAction, default=True, help="show names as the source has them")
    add("-S", "--symbols", type=words, metavar="NAME,...", help="only samples taken in these functions")
    add("--dsos", type=words, metavar="FILE,...", help="only samples taken in these files")
    for group, what in (
        ("task", "forks, exits and names"),
        ("mmap", "mappings"),
        ("lost", "losses"),
        ("switch", "context switches"),
    ):
        add(
            f"--show-{group}-events",
            dest="records",
            action="append_const",
            const=group,
            help=f"show {what} too",
        )
    add("--header", action="store_true", help="first print what the recording says of itself")
    add("--header-only", action="store_true", help="print nothing else")
    add("-I", "--show-info", action="store_true", help="add the machine's topology to the header")
    add("-v", "--verbose", action="count", help="list on stderr the files that were used")
    add("-f", "--force", action="store_true", help="as in perf; a file of any owner is read anyway")
    add("-s", "--script", metavar="FILE.py", help="run a perf script instead; its arguments follow --")


def parse(parser: Parser, argv: list[str], arguments: Namespace) -> Namespace:
    """As in perf, `report NAME` runs one of perf's scripts, and plain words after -i are the script's."""
    rest = parse_flags(parser, _join_removals(argv), arguments)
    is_report = len(arguments.files) > 1 and arguments.files[0] == "report"
    if is_report:
        arguments.script, arguments.files = f"report:{arguments.files[1]}", arguments.files[2:]
    if arguments.script:
        arguments.script_arguments, rest = rest, []
        if arguments.input or is_report:
            arguments.script_arguments[:0], arguments.files = arguments.files, []
    return with_files(parser, arguments, rest)


def _join_removals(argv: list[str]) -> list[str]:
    """argparse would take the value in perf's `-F -period` for a flag."""
    joined: list[str] = []
    for word in argv:
        if joined and joined[-1] in ("-F", "--fields") and "--" not in joined:
            joined[-1] = f"--fields={word}"
        else:
            joined.append(word)
    return joined


def run(session: Session) -> None:
    from pyunwind.binary.elf.demangle import KEEP_MANGLED

    arguments = session.arguments
    KEEP_MANGLED.set(not arguments.demangle)
    if arguments.script and not session.to_stdout:
        raise Error("a script writes its own output; redirect it with > instead of -o")
    if arguments.script and _chooses(arguments):
        raise Error("a script is given every sample and frame; it cannot be combined with filters by name")
    if arguments.verbose:
        arguments.jobs = 1  # Each worker finds files for itself.
    with session.recording(arguments.files[0], streams=True) as recording, session.output() as output:
        passes = session.passes(recording)
        if arguments.header or arguments.header_only:
            from pyunwind.outputs.script.header import header_text

            written = os.stat(arguments.files[0]).st_mtime if passes.data.rereadable else time.time()
            output.write(header_text(passes.header, written, long=arguments.show_info).encode())
            output.flush()
        if arguments.header_only:
            return
        if arguments.script:
            from pyunwind.cli.process import collect_garbage_as_usual
            from pyunwind.compat.runner import run_script

            collect_garbage_as_usual()
            run_script(passes, arguments.script, arguments.script_arguments)
        else:
            from pyunwind.outputs.script.samples import ScriptText

            text = ScriptText(passes.header, passes.names, _style(arguments, passes))
            passes.write(output, text.chunks, alone=text.is_sequential)
        if arguments.verbose:
            _list_files(passes)


def _chooses(arguments: Namespace) -> bool:
    return any((arguments.symbols, arguments.dsos, arguments.focus, arguments.ignore, arguments.only))


def _style(arguments: Namespace, passes: Passes) -> Style:
    from pyunwind.outputs.script.samples import Style

    style = Style(
        arguments.fields,
        nanoseconds=arguments.ns,
        call_graph=not arguments.hide_call_graph,
        full_paths=arguments.full_source_path,
        clock=arguments.clock,
        records=arguments.records or (),
        cpus=arguments.cpus,
    )
    if not _chooses(arguments):
        return style
    from pyunwind.outputs.script.choosing import NameFilter

    choice = NameFilter(passes.names, arguments.symbols, arguments.dsos, stack_filter(arguments))
    return style._replace(shows_samples=choice.samples, shows_scopes=arguments.only and choice.scopes)


def _list_files(passes: Passes) -> None:
    from pyunwind.outputs.text import printable

    for module in passes.names.sites.modules:
        for attempt in module.attempts:
            print(printable(f"{module.path}: {attempt.path}: {attempt.outcome}"), file=sys.stderr)
