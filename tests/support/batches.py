"""Walking samples in lockstep, without a recording."""

import struct

import numpy as np

from pyunwind.columnar.byte_order import STRUCT_ORDER
from pyunwind.rule import STOPS
from pyunwind.walk.snapshots import Snapshots, register_layout
from pyunwind.walk.stacks import Chains, Stacks


def snapshots(arch, mask, samples, mappings):
    data, columns = bytearray(), []
    for registers, stack in samples:
        columns.append((len(data), len(data) + 8 * len(registers) + 8, len(stack), 0))
        data += struct.pack(f"{STRUCT_ORDER[arch.byte_order]}{len(registers)}Q8x", *registers) + stack
    return Snapshots(arch, register_layout(arch, mask), data + bytes(8), *np.array(columns).T, [mappings])


def walk_together(walker, batch, *, as_frames=False):
    """Return each sample's pcs, or the addresses of its frames, and its stop."""
    nothing = np.zeros(len(batch.space), np.int64)
    walks = [(np.arange(len(nothing)), walker.walk_many(batch))]
    stacks = Stacks(Chains(nothing, nothing[:0], nothing[:0]), nothing.copy(), walks)
    flat = stacks.addresses if as_frames else stacks._flatten("pc").view(np.uint64)
    rows = np.split(flat, stacks.bounds[1:-1])
    return [(row.tolist(), STOPS[stop]) for row, stop in zip(rows, stacks.stop, strict=True)]
