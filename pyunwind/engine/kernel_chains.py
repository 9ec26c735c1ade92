"""The entries of the kernel's callchains that an address and its mapping do not explain."""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.kernel import Kernel
from pyunwind.columnar.arrays import unsigned
from pyunwind.columnar.ranking import rank_columns
from pyunwind.walk.arrival import Arrival
from pyunwind.walk.node import NOWHERE, make_node, site_of
from pyunwind.walk.sites import SOMEWHERE_IN_KERNEL

if TYPE_CHECKING:
    from pyunwind.binary.mappings import Mappings
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.walk.recorded import RecordedFrames
    from pyunwind.walk.sites import Sites

_NEVER_RETURNS = (
    r"do_(group_)?exit|\w*sys_exit(_group)?|\w*(kthread|_and)_exit|\w*task_dead"
    r"|cpu_startup_entry|cpu_bringup_and_idle|\w*rest_init|\w*start_(kernel|reservations|secondary)"
)
"""What a task ends in, and what a CPU starts in and then idles below."""


class KernelChains:
    def __init__(self, sites: Sites, frames: RecordedFrames) -> None:
        self._sites = sites
        self._node = cache(frames.node)
        self._as_return_address = cache(self._after_call)

    def correct(self, nodes: Ints, pcs: Ints, in_kernel: Flags, is_caller: Flags, space: Mappings) -> None:
        """Change `nodes`, which has an item for each entry of all chains."""
        if len(unmapped := (in_kernel & (nodes == NOWHERE)).nonzero()[0]):
            nodes[unmapped] = make_node(SOMEWHERE_IN_KERNEL)
            self._find_boot_code(nodes, pcs, unmapped, is_caller, space)
        callers = (in_kernel & is_caller).nonzero()[0]
        sites = site_of(nodes.take(callers))
        if len(entries := callers[~self._sites.after_call.take(sites) & (sites != SOMEWHERE_IN_KERNEL)]):
            self._find_last_calls(nodes, entries)

    def _find_boot_code(self, nodes: Ints, pcs: Ints, rows: Ints, is_caller: Flags, space: Mappings) -> None:
        """The first CPU idles below start_kernel, which lies outside the mapping that perf records."""
        kernel = next((item.module for item in space.items if isinstance(item.module, Kernel)), None)
        if kernel and (text := kernel.init_text):
            addresses = pcs.view(np.uint64)
            rows = rows[(addresses.take(rows) >= text.start) & (addresses.take(rows) < text.stop)]
            examples, ranks = rank_columns(pcs.take(rows), is_caller.take(rows))
            found = [
                self._node(kernel, addresses.item(row), Arrival.RETURNED if is_caller[row] else Arrival.EXACT)
                for row in rows.take(examples).tolist()
            ]
            nodes[rows] = np.array(found, np.int64).take(ranks)

    def _find_last_calls(self, nodes: Ints, rows: Ints) -> None:
        """An address that starts a function is where an interrupt struck, unless its callee never returns.

        Then it follows the last instruction of the function before.
        """
        own, callees = site_of(nodes.take(rows)), site_of(nodes.take(rows - 1))
        examples, ranks = rank_columns(own, callees)
        sites = map(self._as_return_address, own.take(examples).tolist(), callees.take(examples).tolist())
        nodes[rows] = make_node(np.fromiter(sites, np.int64).take(ranks))

    def _after_call(self, site: int, callee: int) -> int:
        # The callee's own call may be its last instruction too.
        module, offset = self._sites[callee]
        if not any(
            one and re.fullmatch(_NEVER_RETURNS, one.name) for one in module.symbols([offset, offset - 1])
        ):
            return site
        module, offset = self._sites[site]
        return self._sites.add_many(module, unsigned([offset]).view(np.int64), after_call=True).item()
