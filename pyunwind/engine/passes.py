"""Passes over a recording's samples, in one process or several. Every result is built from one."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import IO, TYPE_CHECKING, TypeVar

import numpy as np

from pyunwind.engine.workers import Worker, in_parallel
from pyunwind.errors import Error, RecordingWarning
from pyunwind.perfdata.selection import Selection
from pyunwind.rule import STOPS

if TYPE_CHECKING:
    from pyunwind.engine.naming import Names
    from pyunwind.engine.pipeline import Pipeline
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.reader import PerfData
    from pyunwind.walk.stacks import Stacks

T = TypeVar("T")

BYTES_PER_JOB = 64 << 20
"""With less than this to read, another process costs more than it saves."""


class Passes:
    """What is behind a `Recording`, for the commands and the script runner to build on."""

    def __init__(
        self, data: PerfData, selection: Selection, pipeline: Pipeline, names: Names, jobs: int
    ) -> None:
        self.data, self.header, self.selection, self.names = data, data.header, selection, names
        self._pipeline, self._jobs = pipeline, jobs
        self._closed = False
        self.stop_counts = np.zeros(len(STOPS), np.int64)
        """Of the latest pass, by index into `STOPS`."""
        self.progress: Callable[[int, int | None], object] | None = None

    def unwound(
        self,
        worker: Worker | None = None,
        *,
        scale: float = 1,
        at_once: Callable[[Batch, Stacks], None] | None = None,
    ) -> Iterator[tuple[Batch, Stacks]]:
        """Yield the worker's batches, of the selected samples, each with its stacks."""
        worker = worker or Worker()
        counts = self.stop_counts = np.zeros(len(STOPS), np.int64)
        scale = min(scale, 0.5) if self._pipeline.joins else scale
        batches = self.data.batches(worker.claims, warns=worker.index == 0, scale=scale)
        for batch, stacks in self._pipeline.unwound(map(self._selected, batches), at_once):
            counts += np.bincount(stacks.stop, minlength=len(STOPS))
            if self.progress and worker.index == 0:
                self.progress(self.data.position, self.data.size)
            yield batch, stacks
            del batch, stacks  # The next batch can then have their memory.
        self.stop_counts = counts
        if worker.count == 1:
            self._warn_if_none_selected()

    def _selected(self, batch: Batch) -> Batch:
        if self._closed:
            raise Error(f"{self.data.name} is closed")
        return self.selection.apply(batch)

    def shared(
        self, job: Callable[[Worker], T], *, in_turn: bool = False, most: int | None = None
    ) -> list[T]:
        """Run a pass in as many processes as are allowed and worth it, and at `most`."""
        worthwhile = (self.data.size or 0) // BYTES_PER_JOB if self.data.rereadable else 1
        count = min(self._jobs, worthwhile, most or self._jobs)
        if count <= 1 or self._pipeline.joins:  # Joining needs to see every sample.
            self.names.jobs = 1 if most else self._jobs
            try:
                return [job(Worker())]
            finally:
                self.names.jobs = 1
        results = in_parallel(lambda worker: (job(worker), self.stop_counts), count, in_turn=in_turn)
        self.stop_counts = np.sum([counts for _, counts in results], axis=0)
        self._warn_if_none_selected()
        return [result for result, _ in results]

    def write(
        self,
        output: IO[bytes],
        convert: Callable[[Batch, Stacks], Iterable[bytes | bytearray]],
        *,
        alone: bool = False,
    ) -> None:
        """Write what `convert` makes of each batch, in order. `alone` has one process convert them all."""

        def job(worker: Worker) -> None:
            for batch, stacks in self.unwound(worker, scale=0.75):
                chunks = convert(batch, stacks)
                with worker.turn():
                    output.writelines(chunks)
                    output.flush()
                del batch, stacks, chunks

        # Only a descriptor is shared with a child. What it wrote to any other object would be lost.
        is_plain = isinstance(output.raw if isinstance(output, io.BufferedWriter) else output, io.FileIO)
        output.flush()
        self.shared(job, in_turn=True, most=None if is_plain and not alone else 1)

    def close(self) -> None:
        self._closed = True
        self.data.close()
        self._pipeline.close()

    def _warn_if_none_selected(self) -> None:
        if self.selection != Selection() and not self.stop_counts.any():
            text = f"no sample of {self.data.name} matches the selection"
            warnings.warn(text, RecordingWarning, stacklevel=3)
