"""A place where a file may be."""

from __future__ import annotations

import errno
import os
import re
from typing import NamedTuple

from pyunwind.binary.elf.file import Elf
from pyunwind.binary.finding.files import inside, map_file
from pyunwind.errors import FormatError

IN_APK = "!/"
"""Android writes a library inside an APK as base.apk!/lib/arm64-v8a/libx.so."""


class Location(NamedTuple):
    """A path, which if there is a `root` is resolved inside it."""

    path: str
    root: str = ""

    def __str__(self) -> str:
        path = os.path.join(self.root, self.path.lstrip("/")) if self.root else self.path
        return os.fsencode(path).decode(errors="backslashreplace")

    def resolve(self) -> str:
        path = self.path
        if "\\x" in path:
            # Bytes that are not UTF-8 were escaped when the name became text.
            path = re.sub(r"\\x([89a-f][0-9a-f])", lambda escape: chr(0xDC00 + int(escape[1], 16)), path)
        return inside(self.root, path) if self.root else path

    def open(self) -> Elf:
        """Raises OSError or FormatError."""
        path = self.resolve()
        archive, is_member, member = self.path.partition(IN_APK)
        if not is_member or os.path.exists(path):  # simpleperf's binary_cache has folders named base.apk!.
            return Elf(map_file(path), path)
        from pyunwind.binary.finding.archives import stored_in_zip

        archive = self._replace(path=archive).resolve()
        if (span := stored_in_zip(archive).get(member)) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        return Elf(memoryview(map_file(archive))[span.start : span.stop], archive + IN_APK + member)


def explain(error: OSError | FormatError) -> str:
    """Say in a few words why a location gave nothing."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return "not found"
    return error.strerror.lower() if isinstance(error, OSError) and error.strerror else str(error)
