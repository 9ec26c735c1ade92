"""What a recording says of a file that was mapped."""

from __future__ import annotations

from typing import NamedTuple

VDSO_NAMES = ("[vdso]", "[vdso32]", "[vdsox32]")
MEMFD = "/memfd:"
DELETED = " (deleted)"

Inode = tuple[int, ...]
"""The device's major and minor numbers, the inode's number and, where it is known, its generation."""


class Holder(NamedTuple):
    """A process, and where it has a file mapped."""

    pid: int
    start: int
    end: int


class Wanted(NamedTuple):
    """One file, as it was over a span of time. Two of them can have the same path."""

    path: str
    build_id: str
    """The mapping's own, which the kernel read from the very file."""
    inode: Inode | None
    spans: set[tuple[int, int]]
    """The offsets from and up to which it was mapped as executable."""
    is_low: bool = False
    """Whether it lay in the first 4 GiB, as all of a 32-bit process does."""
    listed: tuple[str, ...] = ()
    """The header's build ids for the path: what perf found there when it ended, once for each file."""
    holder: Holder | None = None
    """Who first mapped it."""
    time: int = 0
    """A timestamp by which that had happened, or 0."""

    @property
    def present_path(self) -> str:
        return self.path.removesuffix(DELETED)

    @property
    def saved_name(self) -> str:
        """What a copy of the file is called among those that are saved with a recording."""
        import hashlib

        identity = [self.path, *map(str, self.inode or ()), "low" * (self.is_low and self.path in VDSO_NAMES)]
        identity += [self.build_id] if self.build_id else []
        return hashlib.sha256("\0".join(identity).encode(errors="backslashreplace")).hexdigest()[:40]


def recorded_form(build_id: str) -> str:
    """For comparing: perf keeps 20 bytes of a longer build id, and before 5.10 padded a shorter one."""
    return build_id[:40].lower().ljust(40, "0")
