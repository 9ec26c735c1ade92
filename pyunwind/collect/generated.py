"""Following the files in which runtimes name their generated code, and saving them with their times."""

from __future__ import annotations

import math
import os
import shutil
import stat
import time
from array import array
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import IO, TYPE_CHECKING

from pyunwind.binary.finding import live
from pyunwind.binary.finding.files import inside, open_regular
from pyunwind.outputs.files import open_output

if TYPE_CHECKING:
    from pyunwind.collect.cache import Cache

CLOCK_SLACK = 0.05
"""In seconds: the times of files and of processes advance only with the kernel's tick."""


class _Runtime:
    """A process that has generated code. Its /tmp is held open, so that it outlasts its container."""

    def __init__(self, pid: int, recording_began: float) -> None:
        self.pid = pid
        self._started = live.started(pid) or recording_began
        self._map_name = f"perf-{live.inner_pid(pid) or pid}.map"
        try:
            self._folder = os.open(inside(f"/proc/{pid}/root", "/tmp"), os.O_PATH)
        except OSError:  # It has ended already.
            self._folder = os.open("/tmp", os.O_PATH)
        self.map: IO[bytes] | None = None
        self.dump: IO[bytes] | None = None
        self._lengths = array("q")
        """Pairs of a time and the map's length then."""
        self._last_look = self._length = 0
        self._only_grew = True

    @property
    def quiet_seconds(self) -> float:
        """For how long the map had not grown when it was last looked at."""
        return (self._last_look - self._lengths[-2]) / 1e9 if self._lengths else math.inf

    def look(self) -> None:
        """A length is known for a time only if it was the same before and after that."""
        now = time.monotonic_ns()
        if (length := self._measure()) != self._length:
            self._only_grew &= length > self._length
            now = time.monotonic_ns()
            if self._measure() != length:
                return
            if self._last_look:
                self._lengths.extend((self._last_look, self._length))
            self._lengths.extend((now, length))
        self._last_look, self._length = now, length

    def _measure(self) -> int:
        self.map = self.map or self._open_map()
        return os.fstat(self.map.fileno()).st_size if self.map else 0

    def _open_map(self) -> IO[bytes] | None:
        with suppress(OSError):
            status = os.stat(self._map_name, dir_fd=self._folder, follow_symlinks=False)
            # An older map is that of an earlier process with this number.
            if stat.S_ISREG(status.st_mode) and status.st_mtime >= self._started - CLOCK_SLACK:
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                return open(os.open(self._map_name, flags, dir_fd=self._folder), "rb")
        return None

    def save(self, cache: Cache, *, with_times: bool) -> None:
        self.look()
        os.close(self._folder)
        for source, name in ((self.map, f"perf-{self.pid}.map"), (self.dump, f"jit-{self.pid}.dump")):
            if source:
                with source, open_output(cache.saved_path(name), mode=0o600) as copy:
                    shutil.copyfileobj(source, copy)
        # The JVM writes its whole map anew each time that it is asked to.
        if self.map and with_times and self._only_grew:
            pairs = dict(zip(self._lengths[::2], self._lengths[1::2], strict=True))
            with open_output(cache.saved_path(f"perf-{self.pid}.times"), mode=0o600) as times:
                times.write(b"pyunwind-times 1\n")
                times.writelines(b"%d %d\n" % pair for pair in pairs.items())


class Runtimes:
    """All processes that have generated code. `with_times` says that samples are timed by our clock.

    `later` runs a job in the background. The next container that shares /tmp may soon overwrite a map.
    """

    def __init__(
        self, cache: Cache, later: Callable[[Callable[[], None]], None], *, with_times: bool
    ) -> None:
        self._cache, self._later, self._with_times = cache, later, with_times
        self._began = time.time()
        self._running: dict[int, _Runtime] = {}
        self._leaving: set[int] = set()
        self._busy: list[_Runtime] = []
        self.pids: set[int] = set()
        """Of all so far."""
        self.has_names = False
        """Whether any has had a map or a jitdump; final once all are saved."""

    def add(self, pid: int) -> None:
        if pid not in self._running:
            with suppress(OSError):
                self._running[pid] = _Runtime(pid, self._began)
                self.pids.add(pid)

    def add_jitdump(self, pid: int, paths: Iterable[str]) -> None:
        """A runtime announces its jitdump by mapping it. It can be opened at one of `paths`."""
        self.add(pid)
        for path in paths:
            if not (runtime := self._running.get(pid)) or runtime.dump:
                return
            with suppress(OSError):
                runtime.dump = open(open_regular(path), "rb")  # noqa: SIM115

    def fork(self, pid: int, parent: int) -> None:
        if pid != parent and parent in self._running:
            self.add(pid)

    def exit(self, pid: int) -> None:
        """Its other threads may go on, and write the map."""
        if pid in self._running:
            self._leaving.add(pid)

    def look(self) -> None:
        """Note how long each map is now."""
        for runtime in self._running.values():
            runtime.look()
        for pid in [pid for pid in self._leaving if not os.path.exists(f"/proc/{pid}")]:
            self._leaving.remove(pid)
            self._later(partial(self._save, self._running.pop(pid)))
        self._busy = list(self._running.values())

    def look_at_busy(self, seconds: float) -> float:
        """Do so only for those that have grown within so many seconds. Return the shortest such time."""
        self._busy = [runtime for runtime in self._busy if runtime.quiet_seconds < seconds]
        for runtime in self._busy:
            runtime.look()
        return min((runtime.quiet_seconds for runtime in self._busy), default=math.inf)

    def save_all(self) -> None:
        while self._running:
            self._later(partial(self._save, self._running.popitem()[1]))

    def _save(self, runtime: _Runtime) -> None:
        runtime.save(self._cache, with_times=self._with_times)
        self.has_names |= bool(runtime.map or runtime.dump)
