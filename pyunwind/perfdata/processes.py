"""Threads, processes and their executable memory, as they change through a recording."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from pyunwind.binary.finding.remapped import Texts
from pyunwind.binary.jit.process import JitModule
from pyunwind.binary.mappings import NO_CODE, Mapping, Mappings, distinct_pages

if TYPE_CHECKING:
    from pyunwind.binary.finding.finder import FileFinder

REMEMBERED_EXITS = 1024
"""A thread is still sampled on its way out of the kernel, so the latest to exit stay known."""
MOST_PENDING = 256
"""Without a bound, a process that is never sampled could gather changes for ever."""


class Process:
    """Its mappings are worked out only when they are asked for, which in most workers is never."""

    __slots__ = (
        "former",
        "inherited",
        "mappings",
        "pending",
        "stack_end",
        "started",
        "texts",
        "threads",
        "without_leader",
    )

    def __init__(self, inherited: Mappings | None = None, stack_end: int = 0, started: int = 0) -> None:
        self.started = started
        """The time of its fork or exec, or 0 if it was running before the recording."""
        self.inherited = inherited
        self.mappings: Mappings | None = None
        self.pending: list[Mapping] = []
        """The changes that `mappings` does not have yet."""
        self.stack_end = stack_end
        self.texts = Texts()
        self.threads = 0
        self.without_leader = False
        self.former: Process | None = None
        """What it was before its latest exec."""

    def mapping_at(self, address: int) -> Mapping | None:
        return (self.mappings or self.inherited or Mappings(NO_CODE)).after(self.pending).find(address)


class Thread:
    __slots__ = ("comm", "exited", "pid", "ppid", "process")

    def __init__(self, pid: int, process: Process, comm: str | None, ppid: int) -> None:
        self.pid, self.process, self.comm, self.ppid = pid, process, comm, ppid
        self.exited = False


class Processes:
    """The state of the recorded machine at one moment."""

    def __init__(self, files: FileFinder, *, forgets: bool = True) -> None:
        self._files, self._forgets = files, forgets
        self._processes: dict[int, Process] = {}
        self._threads: dict[int, Thread] = {}
        self._exited: deque[tuple[int, Thread]] = deque()

    def process(self, pid: int) -> Process:
        process = self._processes.get(pid)
        if not process:
            process = self._processes[pid] = Process()
        return process

    def is_running(self, pid: int, started: int) -> bool:
        return pid in self._processes and self._processes[pid].started == started

    def mappings(self, pid: int) -> Mappings:
        process = self.process(pid)
        mappings = process.mappings
        if mappings is None:
            if parent := process.inherited:
                mappings = Mappings(self._files.jit(pid, parent.jit, process.started), parent.root)
            else:
                mappings = Mappings(self._files.jit(pid, None, process.started))
            process.mappings, process.inherited = mappings, None
        if process.pending:
            process.mappings = mappings = mappings.after(process.pending)
            process.pending.clear()
        return mappings

    def code(self, pids: set[int]) -> list[Mapping]:
        """Return all that these processes have mapped."""
        known = pids & self._processes.keys()
        pages = distinct_pages(map(self.mappings, known))
        return list({item for page in pages if not page.level for item in page.entries})

    def observe(self, pid: int, tid: int) -> tuple[str, Mappings, int, int, Process | None]:
        """Return a sampled thread's comm, mappings, parent pid, end of stack, and process before exec."""
        thread, process = self._threads.get(tid), self.process(pid)
        comm = thread.comm if thread else None
        if comm is None:
            comm = f":{tid}" if tid else "swapper"
        return comm, self.mappings(pid), thread.ppid if thread else -1, process.stack_end, process.former

    def map(self, pid: int, change: Mapping) -> None:
        """Put code, or `NO_CODE`, in a range of memory."""
        process = self._processes.get(pid) or self.process(pid)
        process.pending.append(process.texts.see(change))
        if len(process.pending) > MOST_PENDING:
            self.mappings(pid)

    def announce_jitdump(self, pid: int, path: str, time: int) -> None:
        if isinstance(jit := self.mappings(pid).jit, JitModule):
            jit.announce(path, time)

    def place_stack(self, pid: int, end: int) -> None:
        """Note where the main thread's stack ends."""
        self.process(pid).stack_end = end

    def fork(
        self, pid: int, tid: int, parent_pid: int, parent_tid: int, *, inherit: bool, time: int = 0
    ) -> None:
        """Start a thread or process, in place of any that had its number before."""
        if pid != parent_pid and pid == tid:
            is_heir = inherit and parent_pid in self._processes
            self._processes[pid] = self._heir(parent_pid, time) if is_heir else Process(started=time)
        creator = self._threads.get(parent_tid)
        self._start(pid, tid, creator.comm if creator and creator.pid == parent_pid else None, parent_tid)

    def rename(self, pid: int, tid: int, comm: str, *, is_exec: bool, time: int = 0) -> None:
        thread = self._threads.get(tid)
        if is_exec:
            former, process = self.process(pid), Process(started=time)
            self._processes[pid], process.former, former.former = process, former, None
        if is_exec or not thread or thread.exited or thread.pid != pid:
            self._start(pid, tid, comm, thread.ppid if thread and thread.pid == pid else -1)
        else:
            thread.comm = comm

    def exit(self, tid: int) -> None:
        thread = self._threads.get(tid)
        if thread and not thread.exited:
            thread.exited = True
            self._exited.append((tid, thread))
            if len(self._exited) > REMEMBERED_EXITS and self._forgets:
                self._forget(*self._exited.popleft())

    def _heir(self, parent_pid: int, time: int) -> Process:
        parent, mappings = self._processes[parent_pid], self.mappings(parent_pid)
        if not mappings.end:
            return Process(started=time)
        child = Process(mappings, parent.stack_end, time)
        child.texts = parent.texts.copy()
        return child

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
