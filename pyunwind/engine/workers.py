"""Sharing one recording between forked processes. Each follows all of it, and unwinds some batches.

Forking hands a worker the open recording for nothing, and `multiprocessing` would add 20 ms of imports
to a job that takes 300.
"""

from __future__ import annotations

import fcntl
import os
import pickle
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from typing import IO, Any, NoReturn, TypeVar

from pyunwind.columnar.memory_files import memory_file
from pyunwind.columnar.reaping import end_child
from pyunwind.errors import Error

T = TypeVar("T")
Mask = set[int | signal.Signals]


class _NeighbourFailed(Exception):
    """The worker whose turn it was has ended, and has its own error to tell."""


class Tickets:
    """Hands out 0, 1, 2... among forked processes. The kernel frees the lock of one that is killed."""

    def __init__(self) -> None:
        self._file = memory_file("tickets")

    def take(self) -> int:
        fcntl.lockf(self._file, fcntl.LOCK_EX)
        number = int.from_bytes(os.pread(self._file, 8, 0), "little")
        os.pwrite(self._file, (number + 1).to_bytes(8, "little"), 0)
        fcntl.lockf(self._file, fcntl.LOCK_UN)
        return number

    def close(self) -> None:
        os.close(self._file)


class Worker:
    """One of `count` processes.

    Those that write to one file take the batches in turn, and pass a byte round a ring of pipes. Others
    take whichever batch is next when they are free.
    """

    def __init__(
        self,
        index: int = 0,
        count: int = 1,
        ring: tuple[int, int] | None = None,
        counter: Tickets | None = None,
    ) -> None:
        self.index, self.count = index, count
        self._ring = ring
        self._counter = counter
        self._claimed = -1

    def claims(self, batch: int) -> bool:
        """Tell whether a batch is this worker's. Ask about every batch, in order."""
        if self._counter is None:
            return batch % self.count == self.index
        if self._claimed < batch:
            self._claimed = self._counter.take()
        return self._claimed == batch

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait until the batches before this one have been written. Take exactly one turn per batch."""
        if self._ring and not os.read(self._ring[0], 1):
            raise _NeighbourFailed
        yield
        if self._ring:
            with suppress(BrokenPipeError):  # The next worker had no batch left.
                os.write(self._ring[1], b".")


def in_parallel(job: Callable[[Worker], T], count: int, *, in_turn: bool) -> list[T]:
    """Run `job` here and in `count - 1` children. Their warnings and errors are raised here."""
    pipes = [os.pipe() for _ in range(count)]
    os.write(pipes[0][1], b".")
    with _each_warning_once(), ExitStack() as cleanup:
        counter = None if in_turn else cleanup.enter_context(closing(Tickets()))
        children = []
        for index in range(1, count):
            reading, writing = os.pipe()
            children.append(cleanup.enter_context(open(reading, "rb")))
            with open(writing, "wb") as report, _signals_held() as mask:
                pid = os.fork()
                if pid == 0:
                    os.close(reading)
                    _serve(job, _join(index, pipes, counter), report, mask)
                cleanup.callback(end_child, pid)
        results = []
        with suppress(_NeighbourFailed), _join(0, pipes, counter) as worker:
            results.append(job(worker))
        for child in children:
            with suppress(_NeighbourFailed):
                results.append(_collect(child))
        return results


@contextmanager
def _signals_held() -> Iterator[Mask]:
    """A Ctrl-C between a fork and the note of its pid would leave the child running. Yield the old mask."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
        yield mask
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Workers that meet the same binary have the same to say of it."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    finally:
        for message in {str(each.message): each.message for each in caught}.values():
            warnings.warn(message, stacklevel=2)


@contextmanager
def _join(index: int, pipes: list[tuple[int, int]], counter: Tickets | None) -> Iterator[Worker]:
    ring = pipes[index][0], pipes[(index + 1) % len(pipes)][1]
    for descriptor in {end for pipe in pipes for end in pipe} - set(ring):
        os.close(descriptor)
    try:
        yield Worker(index, len(pipes), ring, counter)
    finally:
        for descriptor in ring:
            os.close(descriptor)


def _serve(
    job: Callable[[Worker], T], joined: AbstractContextManager[Worker], report: IO[bytes], mask: Mask
) -> NoReturn:
    try:
        outcome: T | BaseException
        with warnings.catch_warnings(record=True) as caught:
            try:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                with joined as worker:
                    outcome = job(worker)
            except BaseException as error:
                outcome = error
        # Pickled whole, it is ready when the parent is.
        report.write(pickle.dumps((outcome, [each.message for each in caught]), pickle.HIGHEST_PROTOCOL))
        report.flush()
    finally:
        os._exit(0)  # The parent's buffers and exit handlers are not ours to run.


def _collect(child: IO[bytes]) -> Any:
    try:
        outcome, messages = pickle.load(child)
    except (EOFError, pickle.UnpicklingError):
        outcome = KeyboardInterrupt()
    if isinstance(outcome, KeyboardInterrupt):  # A Ctrl-C would have reached this process too.
        raise Error("a worker process was killed; if memory ran out, use fewer jobs")
    for message in messages:
        warnings.warn(message, stacklevel=2)
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome
