"""Unpacking tar archives that anyone may have written, and reading the libraries inside an APK."""

from __future__ import annotations

import errno
import os
import posixpath
import shutil
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from lzma import LZMAError, LZMAFile
from typing import IO, Any

from pyunwind.binary.finding.files import inside, open_regular
from pyunwind.columnar.zstd import zstd_library
from pyunwind.errors import FormatError

MAX_ENTRIES = 1 << 20
"""Files, links and folders. A desktop's root file system has half as many."""
MAX_UNPACKED_BYTES = 256 << 30
MAX_RATIO = 2000
"""Of unpacked to packed bytes, once past `SMALL_BYTES`. Recordings shrink up to a few hundred times."""
SMALL_BYTES = 1 << 30
MAX_HEADER_BYTES = 1 << 16
"""Of a long name or a pax header."""
MAX_DEPTH = 128
PIECE_BYTES = 1 << 20
ZIP_LOCAL_HEADER = struct.Struct("<26xHH")
"""It ends with the lengths of the name and of the extra field. PKWARE's APPNOTE, 4.3.7."""
_HEADER_TYPES = (b"L", b"K", b"x", b"X", b"g")
"""GNU's long name and long link, and pax's extended, Solaris and global headers."""


class _Member(tarfile.TarInfo):
    """tarfile reads an extended header into memory, whatever size it claims."""

    def _proc_member(self, archive: tarfile.TarFile) -> Any:  # The hook that tarfile leaves to subclasses.
        if self.size < 0 or (self.type in _HEADER_TYPES and self.size > MAX_HEADER_BYTES):
            raise FormatError(f"a member's header is damaged, or longer than {MAX_HEADER_BYTES} bytes")
        if len(archive.pax_headers) > MAX_DEPTH:
            raise FormatError("too many global headers")
        return super()._proc_member(archive)  # type: ignore[misc]


def decompressed(file: IO[bytes]) -> Any:
    """Return a stream of what a gzip, zstd, xz or bzip2 file holds, or else the file. It must be seekable."""
    import bz2
    import gzip

    start = file.read(6)
    file.seek(-len(start), os.SEEK_CUR)
    readers: dict[bytes, Any] = {
        b"\x1f\x8b": gzip.open,
        b"\x28\xb5\x2f\xfd": zstd_library().ZstdFile,
        b"\xfd7zXZ\0": LZMAFile,
        b"BZh": bz2.BZ2File,
    }
    return next((read(file) for magic, read in readers.items() if start.startswith(magic)), file)


def unpack(file: IO[bytes], folder: str) -> None:
    """Unpack a tar, compressed or not, into an empty folder. Raises FormatError, or OSError for the folder.

    Only files and links are made, for their owner alone. No name and no link leads out of `folder`.
    """
    start = file.tell()
    packed = file.seek(0, os.SEEK_END) - start
    file.seek(start)
    limit = min(max(packed * MAX_RATIO, SMALL_BYTES), MAX_UNPACKED_BYTES)
    room, folders = limit, {""}
    with _damage_named(), tarfile.open(None, "r:", decompressed(file), tarinfo=_Member) as archive:
        for count, member in enumerate(iter(archive.next, None)):
            archive.members.clear()  # type: ignore[attr-defined]
            room -= member.size + member.offset_data - member.offset
            if room < 0:
                raise FormatError(f"it unpacks to more than the limit of {limit >> 20} MiB")
            if count + len(folders) > MAX_ENTRIES:
                raise FormatError(f"it has more than the limit of {MAX_ENTRIES} members")
            if member.isreg() or member.issym() or member.islnk():
                _make(archive, member, folder, folders)


@contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error, LZMAError, zstd_library().ZstdError) as error:
        raise FormatError(f"not a tar archive, or a damaged one: {error}") from None
    except (ValueError, IndexError, OverflowError, RecursionError):
        raise FormatError("a damaged tar archive") from None
    except OSError as error:
        if error.errno:
            raise
        raise FormatError(f"a damaged archive: {error}") from None  # gzip and bz2 raise these.


def _make(archive: tarfile.TarFile, member: tarfile.TarInfo, root: str, folders: set[str]) -> None:
    parent, name = posixpath.split(posixpath.normpath("/" + member.name))
    try:
        parent = inside(root, parent).removeprefix(root).strip("/")
        if parent.count("/") >= MAX_DEPTH:
            raise FormatError(f"a member lies more than {MAX_DEPTH} folders deep")
        os.makedirs(os.path.join(root, parent), 0o700, exist_ok=True)
        above = parent
        while above not in folders:
            folders.add(above)
            above = posixpath.dirname(above)
        path = os.path.join(root, parent, name)
        with suppress(FileNotFoundError):
            os.unlink(path)  # A later member replaces an earlier one, and is never written through it.
        if member.issym():
            # With ".." only at its start, and never more than it is deep, a link stays inside.
            target = posixpath.normpath(posixpath.join("/", parent, member.linkname))
            os.symlink(posixpath.relpath(target, "/" + parent), path)
        elif member.islnk():
            os.link(inside(root, member.linkname), path, follow_symlinks=False)
        elif content := archive.extractfile(member):
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as copy:
                shutil.copyfileobj(content, copy, PIECE_BYTES)
            os.utime(path, (member.mtime, member.mtime))
    except OSError as error:
        if error.errno in (None, errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EFBIG):
            raise
        # What is left is a member with no place, as below a file or at the end of a loop of links.


def stored_in_zip(path: str) -> dict[str, range]:
    """Return where each uncompressed member of a zip lies. Android maps only those. Raises OSError."""
    members = {}
    with open(open_regular(path), "rb") as file:
        try:
            for entry in zipfile.ZipFile(file).infolist():
                if entry.compress_type == zipfile.ZIP_STORED:
                    file.seek(entry.header_offset)
                    lengths = ZIP_LOCAL_HEADER.unpack(file.read(ZIP_LOCAL_HEADER.size))
                    start = file.tell() + sum(lengths)
                    members[entry.filename] = range(start, start + entry.compress_size)
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, struct.error):
            raise OSError(errno.EINVAL, "Not a zip archive, or a damaged one") from None
    return members
