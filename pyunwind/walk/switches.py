"""The moments at which a library has left one context for another, and its tables show false callers.

The tables of longjmp and setcontext then name the function that they are about to resume, which never
called them. That of swapcontext goes on describing the old stack after sp has the new one. Python's
greenlet first moves sp, and then copies the other context's frames over those that lie there.
"""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from pyunwind.arch.steps import ADD, CALL, GO, LOAD
from pyunwind.rule import CFA, Place
from pyunwind.walk.handlers import reachable
from pyunwind.walk.inference.tableless import reader_of

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.module import Module
    from pyunwind.rule import Rule
    from pyunwind.tables.cfi_program import Row, Rows
    from pyunwind.tables.entry import Entry

_FEWEST_IN_CONTEXT = 4
"""A frame has at most two registers above its CFA: PowerPC's link and condition registers."""
_swappers: WeakKeyDictionary[Module, range] = WeakKeyDictionary()


def has_c_library(module: Module) -> bool:
    """Whether it is glibc, or a static program. No other file pays for these tests."""
    name, elf = module.path.rpartition("/")[2], module.elf
    return name.startswith(("libc.so", "libc-")) or bool(elf and not elf.section(".dynamic"))


def is_resuming(arch: Arch, module: Module, rule: Rule) -> bool:
    """Whether a thread that is sampled under this rule has no callers that can be trusted."""
    return has_c_library(module) and _resumes(arch, rule)


def may_resume(arch: Arch, rows: Rows) -> bool:
    return any(_resumes(arch, row) for row in rows.rows)


def swapper(module: Module) -> range:
    """Return the offsets at which a function may move sp to another context: in a stripped greenlet, all."""
    if module not in _swappers:
        is_greenlet = "greenlet." in module.path.rpartition("/")[2]
        name = "slp_switch" if is_greenlet else "swapcontext" if has_c_library(module) else None
        start = module.offset_of(name) if name else None
        function = None if start is None else module.function(start)
        unnamed = range(len(module.elf.data) if is_greenlet and module.elf else 0)
        _swappers[module] = range(function.start, function.end) if function else unnamed
    return _swappers[module]


def _resumes(arch: Arch, rule: Rule | Row) -> bool:
    """Whether the registers are taken from a buffer that is no frame."""
    cfa = rule.cfa
    if not isinstance(cfa, Place) or cfa.offset or cfa.base in (arch.sp, *arch.frame_registers):
        return False
    slots = [place.offset for _, place in rule.saved if isinstance(place, Place) and place.base == CFA]
    return len(slots) >= _FEWEST_IN_CONTEXT and min(slots) >= 0


def swapped(arch: Arch, module: Module, entry: Entry) -> set[int]:
    """Return a `swapper`'s pcs and return addresses that follow its move of sp."""
    reader = reader_of(arch, module)
    if reader is None or (start := (code := reader.code).with_mode(entry.start)) is None:
        return set()
    steps = (step for at in reachable(code, entry, [start], (GO, CALL)) for step in code.decoder.decode(at))
    moves = (LOAD, arch.sp), (ADD, arch.sp)
    moved = [step.next for step in steps if any(effect[:2] in moves for effect in step.effects)]
    return reachable(code, entry, moved, (GO, CALL))
