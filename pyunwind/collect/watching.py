"""What must be done as soon as perf tells of it, long before the samples around it are unwound."""

from __future__ import annotations

import os
import re
import struct
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue

from pyunwind.collect.children import Command, Perf
from pyunwind.collect.generated import Runtimes
from pyunwind.collect.mapped import VDSO, HeldFiles, Mapped
from pyunwind.perfdata.constants import Record

TICK_SECONDS = 0.02
"""How often perf is asked for its news, and the runtimes' maps are measured."""
GLANCE_SECONDS = 0.001
"""How often a map is measured while it grows. A reused address has no name between two measurements."""
BACKING_OFF = 0.5
"""Once it has stopped, each pause is this share of the time since, until it is as long as a tick."""
PATIENCE = 25
"""The command starts once we have dealt with what ran before, so that its own files need not queue.

A perf that does not mark the end of those records is waited for until it has answered so many pings.
"""
_TASK = struct.Struct("=8xiii")
"""How FORK and EXIT records begin: pid, the parent's pid, tid."""
_JITDUMP = re.compile(r"jit-\d+\.dump")
_NO_FILE = ("//anon", "[heap]", "[anon", "/dev/zero", "/anon_hugepage", "/memfd:", "/SYSV")


class Watcher:
    """Starts the command when perf is ready, stops perf when it has ended, and secures files.

    It has a thread of its own: copying a file can take longer than perf's rings last.
    """

    def __init__(
        self, perf: Perf, command: Command | None, held: HeldFiles, runtimes: Runtimes, *, is_delayed: bool
    ) -> None:
        self._perf, self._command, self._held, self._runtimes = perf, command, held, runtimes
        # With --delay, perf is ready only after the time that the command should already run for.
        self._ready_at = Record.COMM if is_delayed else Record.FINISHED_INIT
        self.perf_is_ready = False
        self._has_started = self._is_closed = False
        self._pings_left = PATIENCE
        self._news: SimpleQueue[tuple[int, bytes] | threading.Event] = SimpleQueue()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def notice(self, kind: int, record: bytes) -> None:
        if kind in (Record.MMAP2, Record.FORK, Record.EXIT, self._ready_at):
            self._news.put((kind, record))

    def catch_up(self) -> None:
        """Wait until all that was noticed so far has been acted on."""
        self._news.put(reached := threading.Event())
        while self._thread.is_alive() and not reached.wait(TICK_SECONDS):
            pass
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._is_closed = True
        self._thread.join()

    def _watch(self) -> None:
        next_look = next_tick = 0.0
        try:
            while not self._is_closed:
                if time.monotonic() >= next_tick:
                    self._tick()
                    next_tick = time.monotonic() + TICK_SECONDS
                if time.monotonic() >= next_look:
                    pause = BACKING_OFF * self._runtimes.look_at_busy(TICK_SECONDS / BACKING_OFF)
                    next_look = min(time.monotonic() + max(pause, GLANCE_SECONDS), next_tick)
                with suppress(Empty):
                    item = self._news.get(timeout=max(next_look - time.monotonic(), 0))
                    item.set() if isinstance(item, threading.Event) else self._act(*item)
        except Exception as error:
            self._failure = error
            self._perf.stop()

    def _act(self, kind: int, record: bytes) -> None:
        if kind == Record.MMAP2 and (mapped := Mapped.parse(record)):
            self._map(mapped)
        elif kind in (Record.FORK, Record.EXIT):
            pid, parent, tid = _TASK.unpack_from(record)
            if kind == Record.FORK:
                self._runtimes.fork(pid, parent)
            elif pid == tid:
                self._runtimes.exit(pid)
        elif kind == self._ready_at:
            self.perf_is_ready, self._pings_left = True, 0

    def _tick(self) -> None:
        if self._perf.ping():
            self.perf_is_ready = True
            self._pings_left -= self._news.empty()
        self._runtimes.look()
        if self._command and self._pings_left <= 0 and not self._has_started:
            self._has_started = True
            self._command.release()
        if self._command and self._command.has_ended():
            self._perf.stop()

    def _map(self, mapped: Mapped) -> None:
        if self._command and mapped.pid == self._command.pid and not self._has_started:
            return  # It is still a copy of us.
        if _JITDUMP.fullmatch(os.path.basename(mapped.path)):
            self._runtimes.add_jitdump(mapped.pid, mapped.paths())
            return
        if mapped.path.startswith(_NO_FILE):
            self._runtimes.add(mapped.pid)
        if mapped.build_id or mapped.inode or mapped.path == VDSO:
            self._held.add(mapped)
