"""Threads, processes and their executable memory, as they change through a recording."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from pyunwind.binary.mappings import Mapping, Mappings
from pyunwind.binary.module import Module

if TYPE_CHECKING:
    from pyunwind.binary.finder import FileFinder

REMEMBERED_EXITS = 1024
"""A thread is still sampled on its way out of the kernel, so the latest to exit stay known."""


class Process:
    __slots__ = ("mappings", "shared", "stack_end", "threads", "without_leader")

    def __init__(self, mappings: Mappings, stack_end: int = 0) -> None:
        self.mappings = mappings
        self.shared = False
        """Whether a sample refers to `mappings`."""
        self.stack_end = stack_end
        self.threads = 0
        self.without_leader = False

    def map(self, start: int, end: int, mapping: Mapping | None) -> None:
        """Put code, or for None something else, in a range of memory."""
        covered = self.mappings.covered(start, end)
        if not (covered or mapping) or (mapping and _repeats(mapping, covered)):
            return
        if self.shared:
            self.mappings, self.shared = self.mappings.copy(), False
        self.mappings.replace(start, end, mapping)


def _repeats(new: Mapping, covered: list[Mapping]) -> bool:
    """Tell whether every address of the new mapping already means the same."""
    reached = new.start
    for old in covered:
        moved = new.module and old.start - old.offset != new.start - new.offset
        if old.start > reached or old.module is not new.module or moved:
            return False
        reached = old.end
    return reached >= new.end


class Thread:
    __slots__ = ("comm", "exited", "pid", "ppid", "process")

    def __init__(self, pid: int, process: Process, comm: str | None, ppid: int) -> None:
        self.pid, self.process, self.comm, self.ppid = pid, process, comm, ppid
        self.exited = False


class Processes:
    """The state of the recorded machine at one moment."""

    def __init__(self, files: FileFinder) -> None:
        self._files = files
        self._processes: dict[int, Process] = {}
        self._threads: dict[int, Thread] = {}
        self._exited: deque[tuple[int, Thread]] = deque()
        self.kernel = Process(Mappings(Module("[unknown]")))

    def process(self, pid: int) -> Process:
        process = self._processes.get(pid)
        if not process:
            process = self._processes[pid] = Process(Mappings(self._files.jit(pid)))
        return process

    def code_ranges(self, pids: set[int]) -> list[tuple[int, int]]:
        """Return the start and end of all code that these processes have mapped."""
        return [
            item[:2] for pid in pids & self._processes.keys() for item in self._processes[pid].mappings.items
        ]

    def observe(self, pid: int, tid: int) -> tuple[str, Mappings, int, int]:
        """Return a sampled thread's comm, mappings, parent pid and end of stack. The mappings stay as is."""
        thread, process = self._threads.get(tid), self.process(pid)
        process.shared = True
        comm = thread.comm if thread else None
        if comm is None:
            comm = f":{tid}" if tid else "swapper"
        return comm, process.mappings, thread.ppid if thread else -1, process.stack_end

    def fork(self, pid: int, tid: int, parent_pid: int, parent_tid: int, *, inherit: bool) -> None:
        """Start a thread or process, in place of any that had its number before."""
        if pid != parent_pid and pid == tid:
            parent = self._processes.get(parent_pid) if inherit else None
            self._processes.pop(pid, None)
            if parent and parent.mappings.end:
                jit = self._files.jit(pid, parent.mappings.jit)
                self._processes[pid] = Process(parent.mappings.copy(jit), parent.stack_end)
        creator = self._threads.get(parent_tid)
        self._start(pid, tid, creator.comm if creator and creator.pid == parent_pid else None, parent_tid)

    def rename(self, pid: int, tid: int, comm: str, *, is_exec: bool) -> None:
        thread = self._threads.get(tid)
        if is_exec:
            self._processes.pop(pid, None)
        if is_exec or not thread or thread.exited or thread.pid != pid:
            self._start(pid, tid, comm, thread.ppid if thread and thread.pid == pid else -1)
        else:
            thread.comm = comm

    def exit(self, tid: int) -> None:
        thread = self._threads.get(tid)
        if thread and not thread.exited:
            thread.exited = True
            self._exited.append((tid, thread))
            if len(self._exited) > REMEMBERED_EXITS:
                self._forget(*self._exited.popleft())

    def _start(self, pid: int, tid: int, comm: str | None, ppid: int) -> None:
        thread = self._threads[tid] = Thread(pid, self.process(pid), comm, ppid)
        thread.process.threads += 1

    def _forget(self, tid: int, thread: Thread) -> None:
        if self._threads.get(tid) is thread:
            del self._threads[tid]
        process = thread.process
        process.threads -= 1
        process.without_leader |= tid == thread.pid
        if process.without_leader and not process.threads and self._processes.get(thread.pid) is process:
            del self._processes[thread.pid]
