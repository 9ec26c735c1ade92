"""The records other than samples that perf scripts have hooks for."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from pyunwind.perfdata.constants import Sample
from pyunwind.perfdata.layout import Words, fixed_offsets

if TYPE_CHECKING:
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.header import Header

SideEvent = tuple[int, str, tuple[Any, ...]]
"""A time, a hook's name and its arguments."""

THROTTLE, UNTHROTTLE, SWITCH, SWITCH_CPU_WIDE = 5, 6, 14, 15
HOOKS = {
    THROTTLE: "throttle",
    UNTHROTTLE: "unthrottle",
    SWITCH: "context_switch",
    SWITCH_CPU_WIDE: "context_switch",
}
_SWITCH_OUT, _PREEMPTED = 1 << 13, 1 << 14
_HOST_MACHINE = -1


def side_events(header: Header, batch: Batch, hooks: Collection[str]) -> Iterator[SideEvent]:
    """Yield the records that one of `hooks` takes."""
    kinds = [kind for kind, hook in HOOKS.items() if hook in hooks]
    records = batch.records.take(np.isin(batch.records.kind, kinds) & (batch.records.event >= 0))
    words = Words(batch.data, header.byte_order)

    def trailer(field: int, offset: int = 0) -> list[int]:
        from_end = np.array([fixed_offsets(event, field)[1] for event in header.events])[records.event]
        values = words(records.at + records.size - from_end + offset, "i4")
        return list(np.where(from_end, values, -1).tolist())

    if not len(records.at):
        return
    for kind, time, misc, cpu, pid, tid, other, body in zip(
        records.kind.tolist(),
        records.time.tolist(),
        words(records.at + 4, "u2").tolist(),
        trailer(Sample.CPU),
        trailer(Sample.TID),
        trailer(Sample.TID, 4),
        words(records.at[:, None] + [8, 12], "i4").tolist(),
        words(records.at[:, None] + [8, 16, 24]).tolist(),
        strict=True,
    ):
        if kind in (THROTTLE, UNTHROTTLE):
            yield time, HOOKS[kind], (*body, cpu, pid, tid)
        else:
            other_thread = other if kind == SWITCH_CPU_WIDE else (-1, -1)
            direction = bool(misc & _SWITCH_OUT), bool(misc & _PREEMPTED)
            # The last two are a guest's machine and virtual CPU.
            yield time, HOOKS[kind], (time, cpu, pid, tid, *other_thread, _HOST_MACHINE, *direction, 0, -1)
