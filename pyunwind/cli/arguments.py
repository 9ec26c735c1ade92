"""Parsing the command line."""

from __future__ import annotations

import argparse
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import cast

from pyunwind import __version__
from pyunwind.cli import commands
from pyunwind.cli.flags import Parser

COMMANDS = commands.NAMES


def _command(name: str) -> ModuleType:
    return import_module(f"{commands.__name__}.{name}")


def parse(argv: list[str]) -> argparse.Namespace:
    """Only the named command's parser is built: building them all would add a tenth to a small run."""
    if not argv or argv[0] not in COMMANDS:
        _overview().parse_args(argv or ["--help"])
    name, *argv = argv
    command = _command(name)
    parser = Parser(
        prog=f"pyunwind {name}",
        description=command.__doc__,
        epilog=f"example:\n  pyunwind {command.EXAMPLE}",
        # Adding a flag makes a formatter, which without a width imports shutil and every compressor.
        formatter_class=partial(argparse.HelpFormatter, width=80),
    )
    command.add_flags(parser)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    if hasattr(command, "parse"):  # It passes flags on to another program.
        known = argparse.Namespace(command=name, run=command.run, files=[])
        return cast("argparse.Namespace", command.parse(parser, argv, known))
    split = argv.index("--") if "--" in argv else len(argv)
    arguments = parser.parse_intermixed_args(
        _join_removals(argv[:split]), argparse.Namespace(command=name, run=command.run)
    )
    rest = argv[split + 1 :]
    if getattr(arguments, "script", None):
        arguments.script_arguments, rest = rest, []
        if arguments.input:  # As in perf, plain words after the flags are the script's too.
            arguments.script_arguments[:0], arguments.files = arguments.files, []
    arguments.files = [*(arguments.input or ()), *arguments.files, *rest] or ["perf.data"]
    if len(arguments.files) > 1 and not arguments.merges:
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
    listed = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        listed.add_parser(name, help=_command(name).__doc__)
    return parser
