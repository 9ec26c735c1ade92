"""The records other than samples that perf scripts have hooks for."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from pyunwind.engine.side_records import SWITCHES, THROTTLE, UNTHROTTLE, side_records
from pyunwind.perfdata.constants import Misc

if TYPE_CHECKING:
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.header import Header

SideEvent = tuple[int, str, tuple[Any, ...]]
"""A time, a hook's name and its arguments."""

HOOKS = {THROTTLE: "throttle", UNTHROTTLE: "unthrottle"} | dict.fromkeys(SWITCHES, "context_switch")
_HOST_MACHINE = -1


def side_events(header: Header, batch: Batch, hooks: Collection[str]) -> Iterator[SideEvent]:
    """Yield the records that one of `hooks` takes."""
    for record in side_records(header, batch, [kind for kind, hook in HOOKS.items() if hook in hooks]):
        kind, misc, _, time, cpu, pid, tid, fields, _ = record
        if kind in SWITCHES:
            direction = bool(misc & Misc.SWITCH_OUT), bool(misc & Misc.SWITCH_OUT_PREEMPT)
            # The last two are a guest's machine and virtual CPU.
            arguments = time, cpu, pid, tid, *(fields or (-1, -1)), _HOST_MACHINE, *direction, 0, -1
        else:
            arguments = *fields, cpu, pid, tid
        yield time, HOOKS[kind], arguments
