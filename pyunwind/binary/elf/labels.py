"""How far a symbol without a size reaches. Assembly has them, such as ARM's `_start`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.arch import decoder_for
from pyunwind.binary.elf.frame_index import frame_index
from pyunwind.columnar.arrays import ADDRESS_MASK

if TYPE_CHECKING:
    from pyunwind.binary.elf.file import Elf
    from pyunwind.columnar.arrays import Ints, Unsigned

MAX_INSTRUCTIONS = 100_000
"""To read in one file. Labels that are left then name their first byte only."""
LONGEST_STEP = 18
"""The bytes of a Thumb IT block, which is decoded as one; no instruction is longer."""


def infer_sizes(
    elf: Elf, values: Unsigned, sizes: Unsigned, limits: Unsigned, order: Ints, *, is_stripped: bool
) -> None:
    """Fill in the `sizes` that are 0: a label reaches to whatever starts next, unless a function covers it.

    `order` sorts the values. In a stripped file, functions without a name may come first. There a label that
    has no unwind entry reaches only as far as its own flow of control does.
    """
    addresses = values & ~np.uint64(elf.arch.mode_bits if elf.arch else 0)
    bare, ordered = np.flatnonzero(sizes == 0), addresses.take(order)
    at = addresses[bare]
    reach = np.maximum.accumulate(ordered + sizes.take(order))
    covered = reach.take(ordered.searchsorted(at, "right") - 1) > at
    bare, at = bare[~covered], at[~covered]
    index = frame_index(elf)
    entries = index.starts.view(np.uint64) if index else at[:0]
    ends = np.minimum(np.minimum(_next_above(ordered, at), _next_above(entries, at)), limits[bare])
    ends = np.maximum(ends, at)
    if is_stripped:
        doubtful = (ends > at) & (_next_above(entries, at - np.uint64(1)) != at)
        if doubtful.any():
            ends[doubtful] = _reached(elf, values[bare[doubtful]].tolist(), ends[doubtful].tolist())
    sizes[bare] = ends - at


def _next_above(ordered: Unsigned, values: Unsigned) -> Unsigned:
    following: Unsigned = np.append(ordered, np.uint64(ADDRESS_MASK))[ordered.searchsorted(values, "right")]
    return following


def _reached(elf: Elf, labels: list[int], limits: list[int]) -> list[int]:
    """Return where the code ends that follows each label without a gap. A call may not return."""
    from pyunwind.arch.steps import GO

    decoder = elf.arch and decoder_for(elf.arch, elf.read)
    mode_bits = elf.arch.mode_bits if elf.arch else 0
    ends, budget = [], MAX_INSTRUCTIONS
    for label, limit in zip(labels, limits, strict=True):
        address, end, ahead = label, label + 1, {label}
        while decoder and budget and ahead and min(ahead) - address <= LONGEST_STEP:
            ahead.remove(address := min(ahead))
            budget -= 1
            end = address + decoder.size(address)
            # A call of the next instruction is how position-independent code reads the pc.
            onward = (s.next for s in decoder.decode(address) if s.flow == GO or s.callee == s.next)
            ahead.update(target for target in onward if address < target < limit)
        ends.append(min(max(end & ~mode_bits, (label & ~mode_bits) + 1), limit))
    return ends
