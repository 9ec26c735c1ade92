"""The flags that commands share. Where perf has a flag for the same thing, ours has its name."""

from __future__ import annotations

import argparse
import os

from pyunwind.backends import NAMES

MAX_DEFAULT_JOBS = 4
"""Each process works out the rules and names for itself, so more of them gain little."""
MAX_LISTED_NUMBERS = 1 << 22

Parser = argparse.ArgumentParser


def numbers(text: str) -> list[int]:
    listed: list[int] = []
    for part in text.split(","):
        first, _, last = part.strip().partition("-")
        if not (
            first.isdecimal()
            and (last or first).isdecimal()
            and int(first) <= int(last or first) < MAX_LISTED_NUMBERS
        ):
            raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers such as 1,4-7")
        listed += range(int(first), int(last or first) + 1)
    return listed


def words(text: str) -> list[str]:
    return text.split(",")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 up")
    return int(text)


def add_files(parser: Parser, *, merges: bool = False) -> None:
    """Add the recordings to read, and where the result goes."""
    parser.usage = f"%(prog)s [options] [FILE{' ...' * merges}]"
    parser.set_defaults(merges=merges)
    parser.add_argument("files", nargs="*", metavar="FILE", help="the same as -i")
    repeated = "; may be repeated" * merges
    add = parser.add_argument
    add(
        "-i",
        "--input",
        action="append",
        metavar="FILE",
        help=f"the recording, - for stdin (perf.data){repeated}",
    )
    add("-o", "--output", metavar="FILE", help="where the result goes, instead of stdout")
    add("-q", "--quiet", action="store_true", help="no progress, and no note on unfinished stacks")


def add_finding(parser: Parser) -> None:
    add = parser.add_argument_group("finding binaries").add_argument
    add(
        "--symfs",
        metavar="DIR",
        action="append",
        help="a folder or tar for the recorded machine's /; may repeat",
    )
    add("--buildid-dir", metavar="DIR", help="perf's build-id cache, or an unpacked `perf archive`")
    add(
        "--binaries",
        metavar="DIR",
        action="append",
        default=[],
        help="binaries or debug files, under any name",
    )
    add("--kallsyms", metavar="FILE", help="the recorded kernel's /proc/kallsyms")
    add("-k", "--vmlinux", metavar="FILE", help="the recorded kernel's ELF file, for its names and lines")
    add("--trust-changed", action="store_true", help="use files that may have changed since they ran")


def add_unwinding(parser: Parser) -> None:
    add = parser.add_argument_group("unwinding").add_argument
    add(
        "--backend",
        choices=("auto", *NAMES),
        default="auto",
        help="the library that confirms each distinct rule, or with --no-replay steps each frame (auto)",
    )
    add(
        "--no-replay",
        dest="replay",
        action="store_false",
        help="have the backend step every frame itself; slower, with the same stacks",
    )
    add("--max-stack", type=positive, metavar="N", help="unwind at most N frames (all)")
    add("--inline", action=argparse.BooleanOptionalAction, default=True, help="show inlined functions")
    add(
        "--join-stacks",
        action="store_true",
        help="finish cut stacks from other samples; inferred, and marked",
    )
    add("--vector-length", type=positive, metavar="BITS", help="of SVE or RVV, where the recording lacks it")
    jobs = min(len(os.sched_getaffinity(0)), MAX_DEFAULT_JOBS)
    add(
        "-j",
        "--jobs",
        type=positive,
        default=jobs,
        metavar="N",
        help="processes for a large file (%(default)s)",
    )


def add_choosing(parser: Parser) -> None:
    add = parser.add_argument_group("choosing samples").add_argument
    add("-e", "--event", metavar="NAME", help="only this event")
    add("--pid", dest="pids", type=numbers, metavar="PID,...", help="only these processes")
    add("--tid", dest="tids", type=numbers, metavar="TID,...", help="only these threads")
    add(
        "-c",
        "--comms",
        type=words,
        metavar="NAME,...",
        help="only threads so named",
    )
    add("-C", "--cpu", dest="cpus", type=numbers, metavar="CPU,...", help="only these CPUs, as in 0,2-3")
    add("--time", metavar="START,STOP", help="only this span, in seconds; or as in 10%%/2 and 0%%-10%%")


def add_common(parser: Parser, *, merges: bool = False, selects: bool = True) -> None:
    add_files(parser, merges=merges)
    add_finding(parser)
    add_unwinding(parser)
    if selects:
        add_choosing(parser)


def parse_flags(parser: Parser, argv: list[str], arguments: argparse.Namespace) -> list[str]:
    """Fill in `arguments`, and return the words after `--`."""
    split = argv.index("--") if "--" in argv else len(argv)
    parser.parse_intermixed_args(argv[:split], arguments)
    return argv[split + 1 :]


def with_files(parser: Parser, arguments: argparse.Namespace, more: list[str]) -> argparse.Namespace:
    """Gather the recordings, however they were named, in `files`."""
    arguments.files = [*(arguments.input or ()), *arguments.files, *more] or ["perf.data"]
    if len(arguments.files) > 1 and not arguments.merges:
        parser.error(f"{arguments.command} reads one recording, but {len(arguments.files)} were given")
    return arguments
