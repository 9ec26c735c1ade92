"""The commands and their flags. Where perf has a flag for the same thing, ours has its name."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pyunwind import __version__
from pyunwind.backends import NAMES

MAX_DEFAULT_JOBS = 4
"""Each process works out the rules and names for itself, so more of them gain little."""
MAX_LISTED_NUMBERS = 1 << 22

Parser = argparse.ArgumentParser


def _numbers(text: str) -> list[int]:
    numbers: list[int] = []
    for part in text.split(","):
        first, _, last = part.strip().partition("-")
        if not (
            first.isdecimal()
            and (last or first).isdecimal()
            and int(first) <= int(last or first) < MAX_LISTED_NUMBERS
        ):
            raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers such as 1,4-7")
        numbers += range(int(first), int(last or first) + 1)
    return numbers


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 up")
    return int(text)


def _add_common(parser: Parser, command: Command) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="the same as -i")
    merged = "; several are merged" * command.merges
    add = parser.add_argument
    add(
        "-i",
        "--input",
        action="append",
        metavar="FILE",
        help=f"the recording, - for stdin (perf.data){merged}",
    )
    add("-o", "--output", metavar="FILE", help="where the result goes, instead of stdout")
    add("-q", "--quiet", action="store_true", help="no progress, and no note on unfinished stacks")

    add = parser.add_argument_group("finding binaries").add_argument
    add("--symfs", metavar="DIR", help="the folder that stands for the recorded machine's /")
    add("--buildid-dir", metavar="DIR", help="perf's build-id cache, or an unpacked `perf archive`")
    add("--binaries", metavar="DIR", action="append", default=[], help="a folder to search by build id")
    add("--kallsyms", metavar="FILE", help="the recorded kernel's /proc/kallsyms")

    add = parser.add_argument_group("unwinding").add_argument
    add("--backend", choices=("auto", *NAMES), default="auto", help="who reads the tables (auto)")
    add("--no-replay", dest="replay", action="store_false", help="have the backend step every frame")
    add("--max-stack", type=_positive, metavar="N", help="unwind at most N frames (all)")
    add("--inline", action=argparse.BooleanOptionalAction, default=True, help="show inlined functions")
    jobs = min(len(os.sched_getaffinity(0)), MAX_DEFAULT_JOBS)
    add(
        "-j",
        "--jobs",
        type=_positive,
        default=jobs,
        metavar="N",
        help="processes for a large file (%(default)s)",
    )

    if command.selects:
        add = parser.add_argument_group("choosing samples").add_argument
        add("-e", "--event", metavar="NAME", help="only this event")
        add("--pid", dest="pids", type=_numbers, metavar="PID,...", help="only these processes")
        add("--tid", dest="tids", type=_numbers, metavar="TID,...", help="only these threads")
        add(
            "-c",
            "--comms",
            type=lambda text: text.split(","),
            metavar="NAME,...",
            help="only threads so named",
        )
        add("-C", "--cpu", dest="cpus", type=_numbers, metavar="CPU,...", help="only these CPUs, as in 0,2-3")
        add("--time", metavar="START,STOP", help="only this span, in seconds; or as in 10%%/2 and 0%%-10%%")


def _script(parser: Parser) -> None:
    add = parser.add_argument_group("output").add_argument
    add(
        "-F",
        "--fields",
        action="append",
        default=[],
        metavar="FIELD,...",
        help=(
            "what to print, or with + and - what to change: comm, pid, tid, cpu, time, period, event, "
            "trace, addr, ip, sym, symoff, dso, dsoff, srcline; and stop (why the stack ends), method (how "
            "a frame was found)"
        ),
    )
    add("--ns", action="store_true", help="print times to the nanosecond")
    add("-G", "--hide-call-graph", action="store_true", help="print only the sampled frame")
    add("--full-source-path", action="store_true", help="print srcline with its folders")
    add("-s", "--script", metavar="FILE.py", help="run a perf script instead; its arguments follow --")


def _fold(parser: Parser) -> None:
    parser.add_argument(
        "--weight", choices=("samples", "period"), default="samples", help="what the numbers count (samples)"
    )


def _flamegraph(parser: Parser) -> None:
    parser.add_argument("--title", help="the page's heading")


def _report(parser: Parser) -> None:
    parser.add_argument(
        "-n", "--limit", type=_positive, default=30, metavar="N", help="functions to list (30)"
    )
    parser.add_argument(
        "--sort", choices=("self", "total"), default="self", help="the share to rank by (self)"
    )


def _doctor(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print the account as JSON")
    parser.add_argument(
        "--backends", action="store_true", help="list the backends of each architecture instead"
    )


class Command(NamedTuple):
    summary: str
    example: str
    add_flags: Callable[[Parser], None] | None = None
    merges: bool = True
    selects: bool = True


COMMANDS = {
    "script": Command(
        "print every sample's stack as `perf script` does, or run a perf script on them",
        "script -i perf.data --symfs sysroot -F comm,tid,time,ip,sym,dso",
        _script,
        merges=False,
    ),
    "fold": Command("print folded stacks, one line per distinct stack", "fold perf.data > out.folded", _fold),
    "flamegraph": Command(
        "write an interactive flame graph", "flamegraph perf.data -o out.html", _flamegraph
    ),
    "report": Command("list the top functions", "report perf.data --sort total -n 10", _report),
    "pprof": Command("write a profile for `go tool pprof`", "pprof perf.data -o out.pb.gz"),
    "inject": Command(
        "write a small perf.data with callchains in place of stack dumps",
        "inject -i perf.data -o small.data",
        merges=False,
        selects=False,
    ),
    "doctor": Command(
        "say why stacks are unfinished, and what to do",
        "doctor perf.data --symfs sysroot",
        _doctor,
        merges=False,
    ),
}


def parse(argv: list[str]) -> argparse.Namespace:
    """Only the named command's parser is built: building all seven would add a tenth to a small run."""
    if not argv or argv[0] not in COMMANDS:
        _overview().parse_args(argv or ["--help"])
    name, *argv = argv
    command = COMMANDS[name]
    parser = Parser(
        prog=f"pyunwind {name}",
        usage=f"%(prog)s [options] [FILE{' ...' * command.merges}]",
        description=f"{command.summary[0].upper()}{command.summary[1:]}.",
        epilog=f"example:\n  pyunwind {command.example}",
        # Adding a flag makes a formatter, which without a width imports shutil and every compressor.
        formatter_class=partial(argparse.HelpFormatter, width=80),
    )
    _add_common(parser, command)
    if command.add_flags:
        command.add_flags(parser)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    split = argv.index("--") if "--" in argv else len(argv)
    arguments = parser.parse_intermixed_args(_join_removals(argv[:split]), argparse.Namespace(command=name))
    rest = argv[split + 1 :]
    if getattr(arguments, "script", None):
        arguments.script_arguments, rest = rest, []
        if arguments.input:  # As in perf, plain words after the flags are the script's too.
            arguments.script_arguments[:0], arguments.files = arguments.files, []
    arguments.files = [*(arguments.input or ()), *arguments.files, *rest] or ["perf.data"]
    if len(arguments.files) > 1 and not command.merges:
        parser.error(f"{name} reads one recording, but {len(arguments.files)} were given")
    return arguments


def _join_removals(argv: list[str]) -> list[str]:
    """argparse would take the value in perf's `-F -period` for a flag."""
    joined: list[str] = []
    for word in argv:
        if joined and joined[-1] in ("-F", "--fields"):
            joined[-1] = f"--fields={word}"
        else:
            joined.append(word)
    return joined


def _overview() -> Parser:
    parser = Parser(
        prog="pyunwind",
        description="Turn the samples of `perf record --call-graph dwarf` into call stacks.",
        epilog="example:\n  perf record --call-graph dwarf ./app && pyunwind flamegraph -o out.html",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"pyunwind {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.summary)
    return parser
