"""The moment at which libgcc's exception unwinder has no callers that can be trusted.

To enter a handler, _Unwind_RaiseException and its kin copy the handler's registers over their own saved
ones, the return address among them, call the empty _Unwind_DebugHook, and "return". See
uw_install_context in libgcc/unwind-dw2.c. Their tables go on describing the slots as the caller's.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from operator import attrgetter
from typing import TYPE_CHECKING

from pyunwind.arch.steps import CALL, GO, RETURN
from pyunwind.walk.inference.tableless import reader_of

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.arch.steps import Step
    from pyunwind.binary.module import Module
    from pyunwind.tables.cfi_program import Rows, Saved
    from pyunwind.tables.entry import Entry
    from pyunwind.walk.inference.code import Code

_LONGEST_UNWINDER = 8192
"""In bytes. PowerPC's, which save the vector registers, take 2,000."""
_MOST_NOPS = 3
_SAVED = attrgetter("saved")


def may_install(arch: Arch, rows: Rows) -> bool:
    """A handler gets the exception in the result register, so these functions save it, unlike most."""
    if arch.result_register not in rows.rows[0].owner.saved_registers:
        return False
    fullest: Saved = max(map(_SAVED, rows.rows), key=len)
    return arch.result_register in dict(fullest)


def installing(arch: Arch, module: Module, entry: Entry) -> frozenset[int]:
    """Return the function's pcs and return addresses from the call that overwrites its slots onwards."""
    reader = reader_of(arch, module)
    if reader is None or entry.end - entry.start > _LONGEST_UNWINDER:
        return frozenset()
    code = reader.code
    everywhere = reachable(code, entry, [entry.start], (GO, CALL))
    calls = {at: step for at in everywhere for step in code.decoder.decode(at) if step.flow == CALL}
    hooks = {at for at, call in calls.items() if _calls_nothing(code, call)}
    stretches = (reachable(code, entry, [call.next], (GO,)) for call in calls.values())
    return frozenset(reachable(code, entry, hooks, (GO, CALL))).union(*(s for s in stretches if s & hooks))


def reachable(code: Code, entry: Entry, starts: Iterable[int], flows: tuple[int, ...]) -> set[int]:
    """Return `starts`, and the function's instructions that these kinds of step lead to from there."""
    waiting = list(starts)
    seen = set(waiting)
    while waiting:
        for step in code.decoder.decode(waiting.pop()):
            if step.flow in flows and entry.start <= step.next < entry.end and step.next not in seen:
                seen.add(step.next)
                waiting.append(step.next)
    return seen


def _calls_nothing(code: Code, call: Step) -> bool:
    if call.callee is None or code.in_plt(call.callee):
        return False
    idle = [step for _, step in islice(code.run_from(call.callee), _MOST_NOPS)]
    last = code.decoder.decode(idle[-1].next if idle else call.callee)
    return not any(step.effects for step in idle) and [step.flow for step in last] == [RETURN]
