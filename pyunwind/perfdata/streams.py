"""Records that cannot be used where they lie: from a pipe, a compressed file, or one of several files."""

from __future__ import annotations

import io
import mmap
import os
import select
import struct
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, BinaryIO, Protocol

from pyunwind.columnar.zstd import zstd_library
from pyunwind.errors import RecordingWarning
from pyunwind.perfdata.constants import MAX_RECORD_SIZE, RECORD_HEADER_SIZE, Record
from pyunwind.perfdata.hopping import Damage, hop

Writable = mmap.mmap | bytearray
ReadInto = Callable[[memoryview], int]
"""Fills the buffer unless the input ends, and returns the number of bytes."""

MAX_STREAMED_PAYLOAD = 32 << 20
"""In a stream, a larger piece of hardware trace is passed over."""
MAX_DECOMPRESSED_BYTES = 1 << 30
"""From one compressed record, which holds at most 64 KiB."""
_PIECE_BYTES = 1 << 17
"""Read and decompressed at a time: little enough to stay in the cache."""


class RecordSource(Protocol):
    position: int
    """How much of the input has been read."""
    finished: bool

    def advance(self, window: Writable, at: int, step: int, found: list[int]) -> int:
        """Put about `step` bytes of whole records into the window, and return where they end."""


def read_pipe(file: BinaryIO, first: bytes = b"") -> ReadInto:
    """Read the bytes `first`, then the file."""
    sources: list[Any] = [io.BytesIO(first), file]

    def read(buffer: memoryview) -> int:
        filled = 0
        while sources and filled < len(buffer):
            count = sources[0].readinto(buffer[filled:])
            if count is None:  # Whoever made the pipe left it non-blocking.
                select.select([file], [], [])
            elif count:
                filled += count
            else:
                del sources[0]
        return filled

    return read


def read_file(file: BinaryIO | str, at: int, end: int) -> ReadInto:
    """Read part of a file, sharing no position. A path is opened for each read: there may be hundreds."""

    def read(buffer: memoryview) -> int:
        nonlocal at
        with open(file, "rb", buffering=0) if isinstance(file, str) else nullcontext(file) as opened:
            count = os.preadv(opened.fileno(), [buffer[: end - at]], at)
        at += count
        return count

    return read


class Stream:
    """Cuts bytes into records. A record that is not yet whole waits for its rest."""

    def __init__(self, read: ReadInto, order: str) -> None:
        self._read, self._order = read, order
        self._partial = b""
        self._missing = 0
        self.position = 0
        self.finished = False

    def advance(self, window: Writable, at: int, step: int, found: list[int]) -> int:
        view = memoryview(window)
        while self._missing > MAX_STREAMED_PAYLOAD:
            self._pass_over(view[at : at + step])
        start, wanted = at + len(self._partial), max(step, self._missing)
        view[at:start] = self._partial
        count = self._read(view[start : start + wanted])
        self.position += count
        if not count and self._partial:
            raise Damage("cut short or damaged")
        self.finished = not count
        return self._cut(window, at, start + count, found)

    def _room(self, step: int) -> int:
        """How much of a window `advance` can use."""
        return len(self._partial) + max(step, min(self._missing, MAX_STREAMED_PAYLOAD))

    def _cut(self, window: Writable, at: int, end: int, found: list[int]) -> int:
        at, size = hop(window, at, end, end, self._order, found)
        self._partial, self._missing = bytes(window[at:end]), at + size - end
        return at

    def _pass_over(self, scratch: memoryview) -> None:
        self._partial = b""
        while self._missing:
            count = self._read(scratch[: min(self._missing, len(scratch))])
            if not count:
                raise Damage("cut short or damaged")
            self._missing -= count
            self.position += count
        text = f"hardware trace in pieces over {MAX_STREAMED_PAYLOAD >> 20} MiB is skipped, also by inject"
        warnings.warn(text, RecordingWarning, stacklevel=2)


class CompressedStream(Stream):
    """The compressed records form one zstd stream; plain records lie between them, even amid a record."""

    def __init__(self, read: ReadInto, order: str) -> None:
        super().__init__(read, order)
        self._zstd = zstd_library()
        self._decompressor = self._zstd.ZstdDecompressor()
        self._outer = Stream(read, order)
        self._buffer = bytearray()
        self._queue: deque[tuple[int, int]] = deque()
        self._damage: Damage | None = None
        self._produced = 0

    def advance(self, window: Writable, at: int, step: int, found: list[int]) -> int:
        goal = at + step
        while at < goal and not self.finished:
            if self._decompressor.eof:
                rest, self._decompressor = self._decompressor.unused_data, self._zstd.ZstdDecompressor()
                at = self._inflate(rest, window, at, found)
            elif not self._decompressor.needs_input:
                at = self._inflate(b"", window, at, found)
            elif self._queue:
                at = self._unwrap(*self._queue.popleft(), window, at, found)
            else:
                self._refill()
        return at

    def _refill(self) -> None:
        """Queue more outer records. Damage is raised only once those before it have been used."""
        if self._damage:
            raise self._damage
        starts: list[int] = []
        self._buffer = bytearray(self._outer._room(_PIECE_BYTES) + RECORD_HEADER_SIZE)
        try:
            end = self._outer.advance(self._buffer, 0, _PIECE_BYTES, starts)
        except Damage as damage:
            self._damage = damage
            if starts:
                end = starts[-1] + self._field("H", starts[-1] + 6)
            else:  # Even half a compressed record can hold whole samples.
                starts, end = [0], len(self._outer._partial)
        self._queue.extend(zip(starts, [*starts[1:], end], strict=False))
        self.position, self.finished = self._outer.position, self._outer.finished
        if self.finished and self._partial:
            raise Damage("cut short inside its compressed data")

    def _field(self, code: str, at: int) -> int:
        return int(struct.unpack_from(self._order + code, self._buffer, at)[0])

    def _unwrap(self, start: int, end: int, window: Writable, at: int, found: list[int]) -> int:
        kind, body = self._field("I", start), start + RECORD_HEADER_SIZE
        if kind == Record.COMPRESSED2:  # Its data is padded, so it starts with the true size.
            body, end = body + 8, min(end, body + 8 + self._field("Q", body))
        elif kind != Record.COMPRESSED:
            window[at : at + end - start] = self._buffer[start:end]
            return hop(window, at, at + 1, at + end - start, self._order, found)[0]
        self._produced = 0
        return self._inflate(self._buffer[body:end], window, at, found)

    def _inflate(self, compressed: bytes | bytearray, window: Writable, at: int, found: list[int]) -> int:
        try:
            plain = self._decompressor.decompress(compressed, _PIECE_BYTES)
        except self._zstd.ZstdError as error:
            raise Damage("damaged inside its compressed data") from error
        self._produced += len(plain)
        if self._produced > MAX_DECOMPRESSED_BYTES:
            raise Damage(f"damaged: a record decompresses to more than {MAX_DECOMPRESSED_BYTES >> 20} MiB")
        if self._missing > MAX_RECORD_SIZE:  # perf compresses no record that has a payload.
            raise Damage("damaged inside its compressed data")
        start = at + len(self._partial)
        window[at:start] = self._partial
        window[start : start + len(plain)] = plain
        return self._cut(window, at, start + len(plain), found)
