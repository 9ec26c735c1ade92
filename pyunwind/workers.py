"""Sharing one recording between forked processes. Each reads all of it, and unwinds every n-th batch.

Forking hands a worker the open recording for nothing, and `multiprocessing` would add 20 ms of imports
to a job that takes 300.
"""

from __future__ import annotations

import os
import pickle
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, NoReturn, TypeVar

from pyunwind.errors import Error

T = TypeVar("T")


class _NeighbourFailed(Exception):
    """The worker whose turn it was has ended, and has its own error to tell."""


class Worker:
    """One of `count` processes. They write to a shared file in turn, by passing a byte round a ring."""

    def __init__(self, index: int = 0, count: int = 1, ring: tuple[int, int] | None = None) -> None:
        self.shard = index, count
        self._ring = ring

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait until the batches before this one have been written. Take exactly one turn per batch."""
        if self._ring and not os.read(self._ring[0], 1):
            raise _NeighbourFailed
        yield
        if self._ring:
            with suppress(BrokenPipeError):  # The next worker had no batch left.
                os.write(self._ring[1], b".")


def in_parallel(job: Callable[[Worker], T], count: int) -> list[T]:
    """Run `job` here and in `count - 1` children. Their warnings and errors are raised here."""
    if count == 1:
        return [job(Worker())]
    pipes = [os.pipe() for _ in range(count)]
    os.write(pipes[0][1], b".")
    with ExitStack() as cleanup:
        children = []
        for index in range(1, count):
            reading, writing = os.pipe()
            children.append(cleanup.enter_context(open(reading, "rb")))
            with open(writing, "wb") as report:
                pid = os.fork()
                if pid == 0:
                    os.close(reading)
                    _serve(job, index, pipes, report)
            cleanup.callback(_end, pid)
        results = []
        with suppress(_NeighbourFailed), _join_ring(0, pipes) as worker:
            results.append(job(worker))
        for child in children:
            with suppress(_NeighbourFailed):
                results.append(_collect(child))
        return results


@contextmanager
def _join_ring(index: int, pipes: list[tuple[int, int]]) -> Iterator[Worker]:
    ring = pipes[index][0], pipes[(index + 1) % len(pipes)][1]
    for descriptor in {end for pipe in pipes for end in pipe} - set(ring):
        os.close(descriptor)
    try:
        yield Worker(index, len(pipes), ring)
    finally:
        for descriptor in ring:
            os.close(descriptor)


def _serve(
    job: Callable[[Worker], T], index: int, pipes: list[tuple[int, int]], report: IO[bytes]
) -> NoReturn:
    try:
        outcome: T | BaseException
        with warnings.catch_warnings(record=True) as caught:
            try:
                with _join_ring(index, pipes) as worker:
                    outcome = job(worker)
            except BaseException as error:
                outcome = error
        pickle.dump((outcome, [warning.message for warning in caught]), report, pickle.HIGHEST_PROTOCOL)
        report.flush()
    finally:
        os._exit(0)  # The parent's buffers and exit handlers are not ours to run.


def _collect(child: IO[bytes]) -> Any:
    try:
        outcome, messages = pickle.load(child)
    except (EOFError, pickle.UnpicklingError):
        raise Error("a worker process was killed; if memory ran out, use fewer jobs") from None
    for message in messages:
        warnings.warn(message, stacklevel=2)
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def _end(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
