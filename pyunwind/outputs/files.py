"""Opening the place where an output goes."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

from pyunwind.errors import Error

Destination = str | os.PathLike[str] | IO[Any]

RECORDING_MAGICS = (b"PERFILE2", b"2ELIFREP", b"PERFFILE")
_COMPRESSED_MAGICS = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")

_scratch_files: set[str] = set()


def write_text(file: Destination, chunks: Iterable[bytes]) -> None:
    """Write UTF-8 as `open_output` would, or to a file that takes only text, such as a notebook's stdout."""
    if _takes_only_text(file):
        cast("IO[str]", file).writelines(chunk.decode() for chunk in chunks)
    else:
        with open_output(file) as stream:
            for chunk in chunks:
                stream.write(chunk)


def _takes_only_text(file: Destination) -> bool:
    return hasattr(file, "encoding") and not hasattr(file, "buffer")


@contextmanager
def open_output(
    file: Destination, mode: int | None = None, replaceable: Callable[[str], bool] = lambda _: False
) -> Iterator[IO[bytes]]:
    """Yield a binary file that writes to `file`: an open one, which is left open, or a path.

    A regular file, also behind a symlink, is replaced only once the block has succeeded. It gets the
    permissions `mode`, or else keeps its own. Devices, FIFOs and `/dev/stdout` are written in place.
    A recording cannot be made again, so one is replaced only if it is `replaceable`.
    """
    if not isinstance(file, str | os.PathLike):
        if _takes_only_text(file):
            raise Error("this output is not text: give a path or a binary file")
        if hasattr(file, "buffer"):  # Such as sys.stdout.
            file.flush()
            yield file.buffer
        else:
            yield file
        return
    path = os.fspath(file)
    try:
        existing = os.stat(path).st_mode
    except FileNotFoundError:
        existing = None
    descriptor = None if existing is None else _descriptor_behind(path)
    if descriptor is not None:
        # Opening the path anew would truncate a file that the shell opened with `>>`.
        with open(descriptor, "wb", closefd=False) as stream:
            yield stream
    elif path.endswith("/") or (existing is not None and not stat.S_ISREG(existing)):
        with open(path, "wb") as stream:
            yield stream
    else:
        if existing is not None and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        if existing is not None and holds_recording(path) and not replaceable(path):
            raise Error(f"{path} is a recording, which the output would overwrite; name another file")
        if mode is None and existing is not None:
            mode = existing & 0o777
        with _replacement(path, mode) as stream:
            yield stream


def holds_recording(path: str) -> bool:
    """A file that cannot be read, or unpacked, does not."""
    from pyunwind.perfdata.packs import is_pack

    whole, _, number = os.path.realpath(path).rpartition(".")
    if os.path.basename(whole) == "data" and number.isdigit() and holds_recording(whole):
        return True  # The parts that `perf record --threads` writes have no header of their own.
    with suppress(Exception), open(path, "rb") as file:
        if is_pack(file):
            return True
        if (start := file.read(8)).startswith(_COMPRESSED_MAGICS):
            from pyunwind.binary.finding.archives import decompressed

            file.seek(0)
            start = decompressed(file).read(8)
        return start in RECORDING_MAGICS
    return False


def _descriptor_behind(path: str) -> int | None:
    """Return the descriptor of ours that an existing path such as `/dev/stdout` or `/dev/fd/3` names."""
    descriptors = os.path.realpath("/proc/self/fd")
    while os.path.islink(path):
        directory, name = os.path.split(path)
        if os.path.realpath(directory) == descriptors:
            return int(name)
        path = os.path.join(directory, os.readlink(path))
    return None


@contextmanager
def _replacement(path: str, mode: int | None) -> Iterator[IO[bytes]]:
    target = os.path.realpath(path)
    scratch = os.path.join(os.path.dirname(target), f".pyunwind-{os.urandom(8).hex()}")
    _scratch_files.add(scratch)
    try:
        created = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else mode)
        with open(created, "wb") as stream:
            if mode is not None:
                os.fchmod(created, mode)
            yield stream
        os.replace(scratch, target)
    except OSError as error:
        if error.filename == scratch:
            raise OSError(error.errno, error.strerror, path) from None
        raise
    finally:
        with suppress(OSError):
            os.unlink(scratch)
        _scratch_files.remove(scratch)


def remove_scratch_files() -> None:
    """Remove the outputs that are half written, before the process ends without unwinding its stack."""
    for scratch in _scratch_files:
        with suppress(OSError):
            os.unlink(scratch)
