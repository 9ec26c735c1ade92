"""Reading on in the files that a runtime is still writing."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from pyunwind.binary.finding.files import map_file, open_regular
from pyunwind.binary.jit.listing import V8_BUILTIN, V8_HANDLER
from pyunwind.binary.jit.perf_map import PerfMap
from pyunwind.errors import FormatError

if TYPE_CHECKING:
    from pyunwind.binary.jit.jitdump import JitDump

OVERLAP_BYTES = 256
"""So much of a followed map is read again, to notice that it has been written anew."""
_NO_BUILTIN = f"(?!{V8_BUILTIN}|{V8_HANDLER})"


class FollowedMap:
    """A map that is still being written."""

    def __init__(self, file: str, path: str, most_bytes: int) -> None:
        self._file, self._path, self._most_bytes = file, path, most_bytes
        self._listing: PerfMap | None = None
        self._seen: tuple[int, int] | None = None
        self._length, self._last_bytes = 0, b""
        """Of the lines that have been read."""

    def catch_up(self) -> PerfMap | None:
        with suppress(OSError):  # What was read stays true of a map that is gone.
            status = os.stat(self._file)
            if self._seen != (status.st_size, status.st_mtime_ns) and status.st_size <= self._most_bytes:
                self._seen = status.st_size, status.st_mtime_ns
                self._read_on()
        # V8's builtins are taken from its map once, so it must have got past them.
        return self._listing if self._listing and self._listing.has(_NO_BUILTIN) else None

    def _read_on(self) -> None:
        with open(open_regular(self._file), "rb") as file:
            file.seek(self._length - len(self._last_bytes))
            if self._listing is None or file.read(len(self._last_bytes)) != self._last_bytes:
                self._listing, self._length, self._last_bytes = PerfMap(self._path), file.seek(0), b""
            text = file.read()
        text = text[: max(text.rfind(b"\n"), text.rfind(b"\r")) + 1]
        self._listing.add(text)
        self._length += len(text)
        self._last_bytes = (self._last_bytes + text[-OVERLAP_BYTES:])[-OVERLAP_BYTES:]


class FollowedDump:
    """A jitdump that is still being written. `read` reads it from its start."""

    def __init__(self, file: str, read: Callable[[], JitDump]) -> None:
        self._file, self._read = file, read
        self._listing: JitDump | None = None
        self._size = 0

    def catch_up(self) -> JitDump | None:
        with suppress(OSError, FormatError):  # It is empty until the runtime's buffer has filled.
            if (size := os.stat(self._file).st_size) > self._size:
                self._listing, self._size = self._listing or self._read(), size
                self._listing.read_on(map_file(self._file))
        return self._listing
