"""Samples inside exec, which has replaced a process's memory and has yet to replace its registers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.perfdata.constants import Misc
from pyunwind.walk.inference.system_calls import follows_system_call

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.mappings import Mappings
    from pyunwind.columnar.arrays import Ints
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.processes import Process
    from pyunwind.walk.snapshots import Snapshots


def in_exec(batch: Batch, samples: Ints, snapshots: Snapshots) -> list[int]:
    """Return the snapshots whose code and stack are both gone."""
    bare = ((snapshots.stack_size == 0) & (batch.cpumode.take(samples) == Misc.KERNEL)).nonzero()[0]
    if not len(bare):
        return []
    pcs = snapshots.pcs().take(bare).view(np.uint64)
    columns = (snapshots.space.take(bare), batch.former.take(samples.take(bare)), pcs)
    rows = list(zip(*(column.tolist() for column in columns), strict=True))
    gone = {
        (space, former, pc)
        for space, former, pc in set(rows)
        if _is_gone(snapshots.arch, batch.spaces[space], batch.formers[former], pc)
    }
    return [index for index, row in zip(bare.tolist(), rows, strict=True) if row in gone]


def _is_gone(arch: Arch, space: Mappings, former: Process | None, pc: int) -> bool:
    """Programs with fixed addresses, as Go's are, have their code where the old one called exec."""
    if not (now := space.find(pc)):
        return True
    then = former.mapping_at(pc) if former else None
    if not then or not then.module or then.module is now.module or not (elf := then.module.elf):
        return False
    address = elf.code_address(pc - then.start + then.offset)
    return address is not None and follows_system_call(arch, elf, address)
