"""What must be done as soon as perf tells of it, long before the samples around it are unwound."""

from __future__ import annotations

import os
import re
import struct

from pyunwind.binary.finding import live
from pyunwind.collect.children import Command, Perf
from pyunwind.collect.generated import Runtimes
from pyunwind.collect.mapped import VDSO, HeldFiles, Mapped
from pyunwind.perfdata.constants import Record

_TASK = struct.Struct("=8xiii")
"""How FORK and EXIT records begin: pid, the parent's pid, tid."""
_JITDUMP = re.compile(r"jit-\d+\.dump")
_NO_FILE = ("//anon", "[heap]", "[anon", "/dev/zero", "/anon_hugepage", "/memfd:", "/SYSV")


class Watcher:
    """Starts the command when perf is ready, stops perf when it has ended, and secures files."""

    def __init__(
        self, perf: Perf, command: Command | None, held: HeldFiles, runtimes: Runtimes, *, is_delayed: bool
    ) -> None:
        self._perf, self._command, self._held, self._runtimes = perf, command, held, runtimes
        # With --delay, perf is ready only after the time that the command should already run for.
        self._ready_at = Record.COMM if is_delayed else Record.FINISHED_INIT
        self.perf_is_ready = False
        self._has_started = False

    def notice(self, kind: int, record: bytes) -> None:
        if kind == Record.MMAP2 and (mapped := Mapped.parse(record)):
            self._map(mapped)
        elif kind in (Record.FORK, Record.EXIT):
            pid, parent, tid = _TASK.unpack_from(record)
            if kind == Record.FORK:
                self._runtimes.fork(pid, parent)
            elif pid == tid:
                self._runtimes.exit(pid)
        elif kind == self._ready_at:
            self.perf_is_ready = True

    def tick(self) -> None:
        self.perf_is_ready |= self._perf.ping()
        self._runtimes.look()
        if self._command and self.perf_is_ready and not self._has_started:
            self._has_started = True
            self._command.release()
        if self._command and self._command.has_ended():
            self._perf.stop()

    def _map(self, mapped: Mapped) -> None:
        if self._command and mapped.pid == self._command.pid and not self._has_started:
            return  # It is still a copy of us.
        if _JITDUMP.fullmatch(os.path.basename(mapped.path)):
            paths = live.mapped_paths(mapped.pid, mapped.start, mapped.end, mapped.path)
            self._runtimes.add_jitdump(mapped.pid, [*paths, mapped.path])
            return
        if mapped.path.startswith(_NO_FILE):
            self._runtimes.add(mapped.pid)
        if mapped.build_id or mapped.inode or mapped.path == VDSO:
            self._held.add(mapped)
