"""Temporary copies of recordings that cannot be mapped as they come: piped in, or compressed as a whole."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

from pyunwind.columnar.zstd import zstd_library
from pyunwind.errors import Error, FormatError
from pyunwind.perfdata.header import byte_order_of
from pyunwind.perfdata.streams import read_pipe

COMPRESSED_MAGIC = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")
"""Of gzip (RFC 1952) and zstd (RFC 8878)."""
_PIECE_BYTES = 1 << 20


@contextmanager
def blaming_the_folder() -> Iterator[None]:
    """A temporary file has no name for a message to give."""
    import tempfile

    try:
        yield
    except OSError as error:
        advice = "set TMPDIR to a folder with more room"
        raise Error(f"cannot write to {tempfile.gettempdir()}: {error.strerror}; {advice}") from error


def spool(start: bytes, file: BinaryIO) -> BinaryIO:
    """Return a temporary file with the bytes `start`, then the rest of `file`."""
    read, piece = read_pipe(file, start), memoryview(bytearray(_PIECE_BYTES))
    return _stored(piece[:count] for count in iter(lambda: read(piece), 0))


def decompress(file: BinaryIO) -> tuple[BinaryIO, str]:
    """Return a temporary file with the recording that `file` holds, and how it is incomplete, if it is."""
    import zlib
    from gzip import BadGzipFile

    from pyunwind.binary.finding.archives import MAX_RATIO, SMALL_BYTES, decompressed

    limit = max(MAX_RATIO * file.seek(0, 2), SMALL_BYTES)
    file.seek(0)
    problem = ""

    def pieces() -> Iterator[bytes]:
        nonlocal problem
        try:
            with decompressed(file) as stream:
                start = stream.read(16)
                byte_order_of(start)
                yield start
                while piece := stream.read1(_PIECE_BYTES):
                    if stream.tell() > limit:
                        raise FormatError(f"it decompresses to over {MAX_RATIO} times its size")
                    yield piece
        except EOFError:
            problem = "cut short"
        except (BadGzipFile, zlib.error, zstd_library().ZstdError) as error:
            # A checksum that fails does not say where the damage is.
            raise FormatError(f"its compressed data is damaged: {error}") from None

    return _stored(pieces()), problem


def _stored(pieces: Iterator[bytes | memoryview]) -> BinaryIO:
    import tempfile

    with ExitStack() as on_failure:
        with blaming_the_folder():
            copy = on_failure.enter_context(tempfile.TemporaryFile())
        for piece in pieces:
            with blaming_the_folder():
                copy.write(piece)
                copy.flush()
        copy.seek(0)
        on_failure.pop_all()
    return copy
