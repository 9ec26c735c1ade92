"""Frames of generated code. A recording has none of its bytes: only the ranges in perf-PID.map."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from pyunwind.rule import Rule
from pyunwind.walk.runtimes import hotspot, v8
from pyunwind.walk.runtimes.phases import Chooser, Leaf, Phases, phases_of

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.module import Module, Symbol

V8_FUNCTIONS = ("JS:", "LazyCompile:", "Function:", "Script:", "Eval:")
V8_PREFIXES = (*V8_FUNCTIONS, "Builtin:", "BytecodeHandler:", "RegExp")


def jit_rule(arch: Arch, module: Module, address: int, exact: bool) -> Rule | Chooser | None:
    """Return the rule at a runtime address: a pc, if `exact`, or else a return address."""
    symbol = module.symbol(address - (not exact))
    if symbol is None or arch.jit_frame_pointer is None:
        return None
    phases = phases_of(arch, arch.jit_frame_pointer)
    if exact and address == symbol.start and (symbol.name.startswith("py::") or arch.link is not None):
        return phases.entered
    if symbol.name.startswith("py::"):
        trampoline = arch.python_trampolines.get(symbol.end - symbol.start)
        if trampoline is None:
            return None
        if address - symbol.start not in trampoline.framed:
            return phases.entered
        return phases.pushed if trampoline.saves_frame_pointer else phases.padded
    if arch.v8 and symbol.name.startswith(V8_FUNCTIONS):
        return v8.rule(arch.v8, phases, symbol, address, exact)
    if not exact:
        return phases.body
    if arch.has_hotspot_prologues and hotspot.is_method(symbol):
        return hotspot.rule(phases, symbol, address)
    return partial(_by_stack if arch.link is None else _by_link_register, arch, phases, symbol, address)


def _by_stack(arch: Arch, phases: Phases, symbol: Symbol, address: int, leaf: Leaf) -> Rule | None:
    """In a prologue or an epilogue the frame pointer is the caller's, and following it would skip a frame."""
    top = leaf.word(leaf.sp, 0)
    if top is None:
        return None
    if leaf.has_record_on_top():
        return phases.pushed
    if not leaf.is_code(top):
        return phases.body
    if address == symbol.start:
        return phases.entered
    # It is the return address, or an old one in a slot not yet written. Only alignment can tell.
    could_be_entered = leaf.sp % 16 == 16 - arch.word_size
    if symbol.name.startswith(V8_PREFIXES):  # Of V8's code only a regular expression is called aligned.
        return phases.body if symbol.name.startswith("RegExp") and not could_be_entered else None
    return phases.entered if could_be_entered else phases.body


def _by_link_register(arch: Arch, phases: Phases, symbol: Symbol, address: int, leaf: Leaf) -> Rule | None:
    """In the body the link register is as the record has it, or is left from one of the function's calls."""
    assert arch.link is not None
    link, frame = leaf.register(arch.link), leaf.frame_pointer
    if link is None:
        return None
    if (frame, link) == (leaf.word(leaf.sp, 0), leaf.word(leaf.sp, 1)):
        return phases.pushed
    is_recorded = link == leaf.word(leaf.frame_pointer, 1)
    return (
        phases.body
        if is_recorded or symbol.start < link <= symbol.end or not leaf.is_code(link)
        else phases.entered
    )
