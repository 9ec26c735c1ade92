"""Unwinding in a second process, while the first runs a script on the batch before."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from pyunwind.engine.passes import Passes
    from pyunwind.engine.workers import Worker
    from pyunwind.perfdata.batch import Batch
    from pyunwind.walk.stacks import Stacks

T = TypeVar("T")

SERIES_BYTES = 16 << 20
"""A pickler sends an object that it has sent before as a reference, but keeps all of them alive for that."""


def read_ahead(passes: Passes, prepare: Callable[[Batch, Stacks], T], use: Callable[[T], None]) -> None:
    """Call `use(prepare(batch, stacks))` for each batch; `prepare` elsewhere, if `jobs` allows."""
    reading_end, writing_end = os.pipe()
    with open(reading_end, "rb") as incoming, open(writing_end, "wb") as outgoing:

        def job(worker: Worker) -> None:
            index, count = worker.index, worker.count
            if count == 1:
                for batch, stacks in passes.unwound():
                    use(prepare(batch, stacks))
            elif index == 0:
                outgoing.close()
                for position, prepared in _receive(incoming):
                    if passes.progress:
                        passes.progress(position, passes.data.size)
                    use(prepared)
            else:
                incoming.close()
                passes.progress = None
                batches = (prepare(batch, stacks) for batch, stacks in passes.unwound(scale=0.25))
                with outgoing:
                    _send(outgoing, ((passes.data.position, prepared) for prepared in batches))

        passes.shared(job, most=2)


def _send(pipe: IO[bytes], items: Iterable[object]) -> None:
    """Send the items in series. Each has its own pickler, and ends with None."""
    buffer = io.BytesIO()
    pickler, room = pickle.Pickler(buffer, pickle.HIGHEST_PROTOCOL), SERIES_BYTES
    for item in items:
        pickler.dump(item)
        room -= buffer.tell()
        if room < 0:
            pickler.dump(None)
            pickler, room = pickle.Pickler(buffer, pickle.HIGHEST_PROTOCOL), SERIES_BYTES
        pipe.write(buffer.getvalue())
        pipe.flush()
        buffer.seek(0)
        buffer.truncate()


def _receive(pipe: IO[bytes]) -> Iterator[Any]:
    # If the sender failed, its error is raised once it has been waited for.
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield from iter(pickle.Unpickler(pipe).load, None)
