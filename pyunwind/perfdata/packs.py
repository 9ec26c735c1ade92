"""Opening a pack: a tar archive of a recording and the files that it needs.

pyunwind-pack.json   always first: the format's version, and what could not be found
perf.data
root/                a symfs, whose .debug is a build-id cache
binaries/            debug files, which are found by build id or by name
kallsyms             for perf's --kallsyms
"""

from __future__ import annotations

import os
import stat
from contextlib import ExitStack, suppress
from typing import IO, Any, BinaryIO, NamedTuple, cast

from pyunwind.errors import Error, FormatError
from pyunwind.perfdata.constants import MAGIC

VERSION = 1
MANIFEST, RECORDING, ROOT, BINARIES, KALLSYMS = (
    "pyunwind-pack.json",
    "perf.data",
    "root",
    "binaries",
    "kallsyms",
)
MAX_MANIFEST_BYTES = 16 << 20
MAGIC_SIZE = 8

Source = str | os.PathLike[str] | BinaryIO


class Input(NamedTuple):
    """A recording, with the folders that came with it."""

    source: Source
    symfs: list[str]
    binaries: list[str]


def is_pack(file: IO[bytes]) -> bool:
    """Look at the start of a file that can seek, and leave it where it was."""
    at = file.tell()
    try:
        if file.read(MAGIC_SIZE) in MAGIC.values():
            return False
        from pyunwind.binary.finding.archives import decompressed

        file.seek(at)
        # A tar starts with its first member's name. Each decompressor has errors of its own.
        with suppress(Exception):
            return bool(decompressed(file).read(len(MANIFEST) + 1) == MANIFEST.encode() + b"\0")
        return False
    finally:
        file.seek(at)


def opened(source: Source, resources: ExitStack) -> Input:
    """Unpack `source` if it is a pack, into a folder that lasts as long as `resources`."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    try:
        if isinstance(source, str | os.PathLike):
            if os.path.isfile(os.path.join(source, MANIFEST)):
                return _contents(os.fspath(source))
            if os.path.isfile(source):
                with open(source, "rb") as file:
                    return _unpack(file, resources) if is_pack(file) else Input(source, [], [])
            if not (os.path.exists(source) and stat.S_ISFIFO(os.stat(source).st_mode)):
                return Input(source, [], [])
            source = resources.enter_context(open(source, "rb"))  # noqa: SIM115
        source = _rewindable(source, resources)
        return _unpack(source, resources) if _can_seek(source) and is_pack(source) else Input(source, [], [])
    except (OSError, FormatError) as error:
        text = (
            f"{name if isinstance(name, str) else 'the input'}: {getattr(error, 'strerror', None) or error}"
        )
        raise (FormatError if isinstance(error, FormatError) else Error)(text) from None


def _can_seek(file: BinaryIO) -> bool:
    return hasattr(file, "seekable") and file.seekable()


def _rewindable(file: BinaryIO, resources: ExitStack) -> BinaryIO:
    """Store what comes through a pipe, if it starts as a pack may."""
    if _can_seek(file) or not hasattr(file, "peek") or file.isatty():
        return file
    if file.peek(1)[:1] not in (MANIFEST[:1].encode(), b"\x1f", b"\x28"):  # Or as gzip and zstd start.
        return file
    import shutil
    import tempfile

    copy = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    copy.seek(0)
    return cast("BinaryIO", copy)


def _unpack(file: IO[bytes], resources: ExitStack) -> Input:
    import tempfile

    from pyunwind.binary.finding.archives import unpack

    folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="pyunwind-"))
    unpack(file, folder)
    return _contents(folder)


def _contents(folder: str) -> Input:
    import json

    from pyunwind.binary.finding.files import inside, read_file

    try:
        manifest: Any = json.loads(read_file(inside(folder, MANIFEST), MAX_MANIFEST_BYTES))
        is_newer = manifest["version"] > VERSION
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        raise FormatError(f"a damaged pack: its {MANIFEST} cannot be read") from None
    if is_newer:
        raise FormatError("a pack from a newer pyunwind; upgrade to read it")
    recording, root, binaries = (inside(folder, name) for name in (RECORDING, ROOT, BINARIES))
    if not os.path.exists(recording):
        raise FormatError(f"a damaged pack: it has no {RECORDING}")
    with suppress(OSError):  # Even an empty root says that this machine's files are not the recorded ones.
        os.makedirs(root)
    if not os.path.isdir(root):
        raise FormatError(f"a damaged pack: its {ROOT} is not a folder")
    return Input(recording, [root], [binaries] if os.path.isdir(binaries) else [])
