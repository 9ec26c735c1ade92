"""What the commands that show a profile share."""

from __future__ import annotations

import argparse
import os
import re
import warnings
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING

from pyunwind.cli.flags import Parser, add_common, positive
from pyunwind.errors import RecordingWarning

if TYPE_CHECKING:
    from pyunwind.cli.session import Session
    from pyunwind.outputs.profile import Profile
    from pyunwind.profiles.filters import StackFilter


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error.msg}") from None


def add_filters(parser: Parser) -> None:
    add = parser.add_argument_group("filtering by the names of functions").add_argument
    add("--focus", type=_pattern, metavar="REGEX", help="only stacks that have a match")
    add("--ignore", type=_pattern, metavar="REGEX", help="only stacks that have no match")
    add("--only", type=_pattern, metavar="REGEX", help="only the frames that match")


def stack_filter(arguments: argparse.Namespace) -> StackFilter:
    from pyunwind.profiles.filters import StackFilter

    return StackFilter(arguments.focus, arguments.ignore, arguments.only)


def add_profile_flags(parser: Parser, *, weight: str = "period") -> None:
    add_common(parser, merges=True)
    add_filters(parser)
    weights = "samples, period, off-cpu, or a field of the tracepoint"
    parser.add_argument("--weight", default=weight, help=f"what a sample counts for: {weights} ({weight})")


def add_limit(parser: Parser) -> None:
    parser.add_argument("-n", "--limit", type=positive, default=30, metavar="N", help="rows to list (30)")


def terminal_width(output: IO[bytes]) -> int | None:
    return (os.get_terminal_size(output.fileno()).columns or None) if output.isatty() else None


def merged_profile(session: Session, files: list[str], **wanted: bool) -> Profile:
    """Read some recordings, weighed and filtered as the flags say. Costly details must be `wanted`."""
    from pyunwind.outputs.profile import Profile

    arguments = session.arguments
    details = dict.fromkeys(("lines", "threads", "advice", "read_code"), False) | wanted

    def profiles() -> Iterator[Profile]:
        for file in files:
            with session.recording(file) as recording:
                profile = recording.profile(weight=arguments.weight, **details)
            yield profile

    whole = Profile.merge(profiles()) if len(files) > 1 else next(profiles())
    kept = whole.filter(focus=arguments.focus, ignore=arguments.ignore, only=arguments.only)
    if len(whole.tallies.frames) and not len(kept.tallies.frames):
        warnings.warn("the filters leave no frame", RecordingWarning, stacklevel=2)
    return kept
