"""perf's output: it is taken in while we unwind, and its news of processes is passed on at once."""

from __future__ import annotations

import os
import select
import struct
import sys
import threading
import time
from collections import deque
from collections.abc import Callable

from pyunwind.perfdata.constants import PIPE_HEADER_SIZE, RECORD_HEADER_SIZE, Record

PAUSE_SECONDS = 0.02
"""How soon our thread notices that the main one has stopped reading."""
PIECE_BYTES = 1 << 20
SWITCH_SECONDS = 0.0002
"""After each system call, our thread waits this long for the GIL. Python's 5 ms would allow 50 MB/s."""
MOST_BACKLOG = 512 << 20
"""With more than this waiting, perf is left to lose samples, which it counts."""

_HEADER = struct.Struct("=I2xH")
_PAYLOAD_SIZES = {Record.TRACING_DATA: struct.Struct("=8xI"), Record.AUXTRACE: struct.Struct("=8xQ")}


class Tap:
    """Stands for a file. `notice` gets each record that is no sample, in either thread, and is quick."""

    def __init__(self, pipe: int, name: str, notice: Callable[[int, bytes], None]) -> None:
        self.name = name
        self._pipe, self._notice = pipe, notice
        os.set_blocking(pipe, False)
        self._lock = threading.Lock()
        self._backlog: deque[memoryview] = deque()
        self._backlog_size = 0
        self._is_read = self.has_ended = self._is_closed = False
        self._unseen, self._partial = PIPE_HEADER_SIZE, b""
        """How much of the coming bytes needs no look, and the beginning of a record that does."""
        self._failure: Exception | None = None
        sys.setswitchinterval(SWITCH_SECONDS)
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        self._thread.start()

    def readinto(self, buffer: memoryview) -> int:
        self._is_read = True
        try:
            while (count := self._take(buffer)) is None:
                select.select([self._pipe], [], [], 10 * PAUSE_SECONDS)
            return count
        finally:
            self._is_read = False

    def close(self) -> None:
        self._is_closed = True
        self._thread.join()

    def _take(self, buffer: memoryview) -> int | None:
        with self._lock:
            if self._failure:
                raise self._failure
            if not self._backlog:
                return self._read(buffer)
            oldest = self._backlog.popleft()
            count = min(len(oldest), len(buffer))
            buffer[:count] = oldest[:count]
            if count < len(oldest):
                self._backlog.appendleft(oldest[count:])
            self._backlog_size -= count
            return count

    def _read(self, buffer: memoryview) -> int | None:
        try:
            count = os.readv(self._pipe, [buffer])
        except BlockingIOError:
            return None
        self.has_ended = not count
        self._scan(buffer[:count])
        return count

    def _keep_up(self) -> None:
        """Reading a new binary's tables can take the main thread longer than perf's rings last."""
        scratch = memoryview(bytearray(PIECE_BYTES))
        try:
            while not (self._is_closed or self.has_ended):
                if self._is_read or self._backlog_size > MOST_BACKLOG:
                    time.sleep(PAUSE_SECONDS)
                    continue
                select.select([self._pipe], [], [], PAUSE_SECONDS)
                with self._lock:
                    if not self._is_read and (count := self._read(scratch)):
                        self._backlog.append(memoryview(bytes(scratch[:count])))
                        self._backlog_size += count
        except Exception as error:
            self._failure = error

    def _scan(self, fresh: memoryview) -> None:
        data = memoryview(self._partial + fresh) if self._partial else fresh
        at, end = self._unseen, len(data)
        while at + RECORD_HEADER_SIZE <= end:
            kind, size = _HEADER.unpack_from(data, at)
            if kind != Record.SAMPLE:
                if at + size > end:
                    break
                self._notice(kind, bytes(data[at : at + size]))
                if payload := _PAYLOAD_SIZES.get(kind):
                    size += payload.unpack_from(data, at)[0]
            at += max(size, RECORD_HEADER_SIZE)
        self._unseen, self._partial = max(at - end, 0), bytes(data[at:])
