"""Parsing the command line."""

from __future__ import annotations

import argparse
from functools import partial
from importlib import import_module
from types import ModuleType

from pyunwind import __version__
from pyunwind.cli import commands
from pyunwind.cli.flags import Parser, parse_flags, with_files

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
    arguments = argparse.Namespace(command=name, run=command.run)
    if hasattr(command, "parse"):  # It passes words on to another program.
        parsed: argparse.Namespace = command.parse(parser, argv, arguments)
        vars(parsed).setdefault("files", [])
        return parsed
    return with_files(parser, arguments, parse_flags(parser, argv, arguments))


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
