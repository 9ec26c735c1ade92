"""Reading recordings into plain rows, for the tests of the reader and the writer."""

import io
from types import SimpleNamespace

import numpy as np

from pyunwind.binary.finding.finder import FileFinder
from pyunwind.columnar.arrays import row_bounds
from pyunwind.outputs.perfdata import open_perf_data
from pyunwind.perfdata.fields import SampleFields
from pyunwind.perfdata.inject import Converter
from pyunwind.perfdata.reader import PerfData

_SIGNED = ("event", "pid", "tid", "cpu", "ppid")
_UNSIGNED = ("time", "period", "ip", "addr", "id", "cpumode", "abi", "stack_end")


def open_data(source):
    """Open a path or a binary file; bytes arrive as if through a pipe."""
    return PerfData(io.BytesIO(source) if isinstance(source, bytes) else source, FileFinder())


def rows_of(data, batch):
    bounds = row_bounds(batch.chain_length)
    for i in range(len(batch)):
        yield SimpleNamespace(
            **{name: int(getattr(batch, name)[i]) for name in _SIGNED},
            **{name: int(getattr(batch, name)[i]) % 2**64 for name in _UNSIGNED},
            name=data.header.events[batch.event[i]].name,
            comm=batch.comms[batch.comm[i]],
            space=batch.spaces[batch.space[i]],
            kernel=batch.kernel_spaces[batch.kernel_space[i]],
            chain=[address % 2**64 for address in batch.chain[bounds[i] : bounds[i + 1]].tolist()],
            stack=batch.data[batch.stack_at[i] : batch.stack_at[i] + batch.stack_size[i]],
            register_bytes=batch.data[batch.registers_at[i] : batch.registers_at[i] + 512],
            fields=SampleFields(data.header.events[batch.writer[i]], batch.data, int(batch.record_at[i])),
        )


def samples(source):
    with open_data(source) as data:
        return [row for batch in data.batches() for row in rows_of(data, batch)]


def inject(source, output, *, frames=(0x1111, 0x2222)):
    """Convert a recording as if every sample had been unwound to these frames."""
    with open_data(source) as data:
        converter = Converter(data.header)
        with open_perf_data(data, output, converter.legend) as stream:
            for batch in data.batches():
                stream.write(converter.convert(batch, _same_stacks(len(batch), frames)).data)
    return output


def _same_stacks(count, frames):
    depth, addresses = np.full(count, len(frames)), np.tile(np.array(frames, np.uint64), count)
    zeros = dict.fromkeys(["recorded", "stop", "sp", "last_sp"], np.zeros(count, np.int64))
    hows = np.zeros(len(addresses), np.int64)
    return SimpleNamespace(addresses=addresses, hows=hows, bounds=row_bounds(depth), lengths=depth, **zeros)
