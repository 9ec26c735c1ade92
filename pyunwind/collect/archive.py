"""Writing the tar archive that a pack is."""

from __future__ import annotations

import gzip
import os
import posixpath
import tarfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import IO, TYPE_CHECKING, Any

from pyunwind.columnar.zstd import zstd_library
from pyunwind.errors import Error

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer

PIECE_BYTES = 1 << 20
MOST_COMPRESSORS = 8


class Archive:
    """Only the headers are tarfile's, which would copy each file's bytes several times."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._now = int(time.time())

    def add_folder(self, name: str) -> None:
        self._add(name, type=tarfile.DIRTYPE, mode=0o700)

    def add_bytes(self, name: str, data: Buffer) -> None:
        view = memoryview(data)
        pieces = (view[at : at + PIECE_BYTES] for at in range(0, len(view), PIECE_BYTES))
        self._add(name, pieces, size=len(view))

    def add_file(self, name: str, file: IO[bytes], written: float) -> None:
        """Add all of a file that can seek."""
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        self._add(name, iter(partial(file.read, PIECE_BYTES), b""), size=size, mtime=int(written) + 1)
        if file.tell() != size:
            raise Error(f"{name} changed while it was packed; let perf end first")

    def add_tree(self, files: dict[str, Buffer], links: dict[str, str]) -> None:
        """An object that `files` has under several names is stored once."""
        folders = {above for name in (*files, *links) for above in _folders_above(name)}
        first_names: dict[int, str] = {}
        for name, data in files.items():
            if name in folders:
                continue  # One container's file can be another's folder. It is in the cache too.
            if (first := first_names.setdefault(id(data), name)) == name:
                self.add_bytes(name, data)
            else:
                self._add(name, type=tarfile.LNKTYPE, linkname=first)
        for name, target in links.items():
            self._add(name, type=tarfile.SYMTYPE, linkname=target)

    def _add(self, name: str, pieces: Iterable[bytes | memoryview] = (), **fields: object) -> None:
        member = tarfile.TarInfo(name)
        for field, value in ({"mode": 0o600, "mtime": self._now} | fields).items():
            setattr(member, field, value)
        self._stream.write(member.tobuf())
        self._stream.writelines(pieces)
        self._stream.write(bytes(-member.size % tarfile.BLOCKSIZE))


@contextmanager
def open_archive(output: IO[bytes], name: str) -> Iterator[Archive]:
    """How it is compressed follows from `name`."""
    with _compressed(output, name) as stream:
        yield Archive(stream)
        stream.write(bytes(2 * tarfile.BLOCKSIZE))


def _compressed(output: IO[bytes], name: str) -> Any:
    if name.endswith(".tar"):
        return nullcontext(output)
    if name.endswith((".gz", ".tgz")):
        return gzip.GzipFile("", "wb", 3, output)
    zstd = zstd_library()
    workers = zstd.CompressionParameter.nb_workers
    options = {
        zstd.CompressionParameter.checksum_flag: 1,
        workers: min(len(os.sched_getaffinity(0)), MOST_COMPRESSORS, workers.bounds()[1]),
    }
    return zstd.ZstdFile(output, "w", options=options)


def _folders_above(name: str) -> Iterator[str]:
    while name := posixpath.dirname(name):
        yield name
