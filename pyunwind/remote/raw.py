"""A recording's samples with what they were unwound from, for a tool that has an unwinder of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.remote.registers import Registers
from pyunwind.remote.space import AddressSpace, recorded_space
from pyunwind.walk.snapshots import register_layout

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.finding.finder import FileFinder
    from pyunwind.binary.mappings import Mappings
    from pyunwind.columnar.arrays import Ints
    from pyunwind.frames import Sample
    from pyunwind.perfdata.batch import Batch


class RawSample(NamedTuple):
    """Without user registers, or of an unsupported architecture, it has only its `sample`."""

    sample: Sample
    registers: Registers | None = None
    stack: bytes = b""
    """The part of the dump that the kernel filled, from sp upwards."""
    space: AddressSpace | None = None
    """The process's code at that time. Samples in a row share one while it is unchanged."""


def raw_samples(
    batches: Iterable[tuple[Batch, Iterable[Sample]]],
    by_registers: Callable[[Batch], dict[tuple[Arch | None, int], Ints]],
    files: FileFinder,
) -> Iterator[RawSample]:
    """`by_registers` groups a batch's samples by their architecture and register mask."""
    spaces: dict[tuple[Arch, Mappings], AddressSpace] = {}
    for batch, samples in batches:
        in_use = set(batch.spaces)
        spaces = {key: space for key, space in spaces.items() if key[1] in in_use}
        kinds = {row: kind for kind, rows in by_registers(batch).items() for row in rows.tolist()}
        for row, sample in enumerate(samples):
            arch, mask = kinds.get(row, (None, 0))
            if arch is None:
                yield RawSample(sample)
                continue
            values = register_layout(arch, mask).fields.unpack_from(batch.data, batch.registers_at.item(row))
            start = batch.stack_at.item(row)
            stack = bytes(batch.data[start : start + batch.stack_size.item(row)])
            key = (arch, batch.spaces[batch.space.item(row)])
            if key not in spaces:
                spaces[key] = recorded_space(arch, files, key[1])
            yield RawSample(sample, Registers.from_perf(arch.name, mask, values), stack, spaces[key])
