"""A recording with callchains in place of its registers and stack dumps."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING

from pyunwind.binary.finding.finder import FileFinder
from pyunwind.errors import Error
from pyunwind.outputs.files import Destination, open_output
from pyunwind.perfdata.inject import Converter
from pyunwind.perfdata.reader import PerfData
from pyunwind.perfdata.stored import Legend
from pyunwind.perfdata.writer import Writer

if TYPE_CHECKING:
    from pyunwind.engine.passes import Passes


def inject(passes: Passes, file: Destination) -> None:
    """Convert every sample."""
    converter = Converter(passes.header)
    with open_perf_data(passes.data, file, converter.legend) as output:
        passes.write(output, lambda batch, stacks: [converter.convert(batch, stacks).data])


@contextmanager
def open_perf_data(data: PerfData, file: Destination, legend: Legend | None) -> Iterator[IO[bytes]]:
    """Yield the file to write converted records to, also from forked processes.

    As in perf, a regular file named by its path is written in file mode, and all else in pipe mode.
    """
    named = isinstance(file, str | os.PathLike)
    existing = data.protect_from(file)
    writer = Writer(data.header, legend)
    with open_output(file, mode=0o600, replaceable=_is_injected) as stream:
        # A path such as /dev/stdout can stand for an open file, which may be appended to.
        is_new = named and not (existing and os.path.samestat(existing, os.fstat(stream.fileno())))
        if is_new:
            with writer.file_mode(stream):
                yield stream
        else:
            writer.begin_pipe(stream)
            yield stream


def _is_injected(path: str) -> bool:
    """Tell whether `inject` wrote a file, which can therefore be made again. What `record` wrote cannot."""
    with suppress(Error), PerfData(path, FileFinder()) as data:
        legend = Legend.of(data.header)
        return legend is not None and not legend.saved
    return False
