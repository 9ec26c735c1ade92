"""What the commands that show a profile share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyunwind.cli.session import Session
    from pyunwind.profiles.profile import Profile


def merged_profile(session: Session, *, lines: bool = False, threads: bool = False) -> Profile:
    from pyunwind.profiles.profile import Profile

    def profiles() -> Iterator[Profile]:
        for file in session.arguments.files:
            with session.recording(file) as recording:
                profile = recording.profile(lines=lines, threads=threads)
            yield profile

    return Profile.merge(profiles()) if len(session.arguments.files) > 1 else next(profiles())
