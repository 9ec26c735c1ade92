"""What the reader hands on: many samples at once, as columns over the recording's own bytes."""

from __future__ import annotations

from types import SimpleNamespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyunwind.binary.mappings import Mappings
    from pyunwind.columnar.arrays import Buffer, Ints
    from pyunwind.perfdata.processes import Process
    from pyunwind.perfdata.records import Records


class Batch(SimpleNamespace):
    """Samples in time order. Each column is int64 with an item per sample; addresses wrap to negative.

    A column named `*_at` holds positions in `data`, which is valid until the next batch is asked for.
    """

    data: Buffer
    record_at: Ints
    event: Ints
    """Indices into the recording's events."""
    writer: Ints
    """The event whose layout and register mask the record has: in a read group the leader, else `event`."""
    id: Ints
    addr: Ints
    pid: Ints
    """Like `tid` and `cpu`, -1 if it was not recorded."""
    tid: Ints
    cpu: Ints
    time: Ints
    period: Ints
    ip: Ints
    misc: Ints
    """Of the record's header: the bits of `Misc`, such as `EXACT_IP`."""
    cpumode: Ints
    chain: Ints
    """All recorded callchains in a row, with their context markers and their deferred parts."""
    chain_length: Ints
    abi: Ints
    """0 where there are no user registers, 1 for a 32-bit process and 2 for a 64-bit one."""
    registers_at: Ints
    stack_at: Ints
    stack_size: Ints
    """The valid part of the dump."""
    comm: Ints
    """Indices into `comms`."""
    comms: list[str]
    space: Ints
    """Indices into `spaces`."""
    spaces: list[Mappings]
    """Unchanged from here on. A process keeps its object from batch to batch until its code changes."""
    kernel_space: Ints
    """Indices into `kernel_spaces`: BPF programs and trampolines come and go, and reuse addresses."""
    kernel_spaces: list[Mappings]
    ppid: Ints
    """-1 if the thread's creation was not recorded."""
    stack_end: Ints
    """The end of the process's `[stack]` mapping, or 0."""
    former: Ints
    """Indices into `formers`."""
    formers: list[Process | None]
    """What the processes were before their latest exec."""
    records: Records
    """The samples' records and all others of the same stretch of time. There may be only others."""

    def __len__(self) -> int:
        return len(self.record_at)
