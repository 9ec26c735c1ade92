"""Frames of generated code. A recording has none of its bytes: only the ranges in perf-PID.map."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.rule import CFA, Method, Place, Rule

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.module import Module, Symbol

Peek = Callable[[Place], int | None]
IsCode = Callable[[int], bool]
Chooser = Callable[[Peek, IsCode], Rule | None]
"""Picks the rule for one sample, given the value at a place and whether an address is in code."""

V8_PREFIXES = (
    "JS:",
    "LazyCompile:",
    "Function:",
    "Script:",
    "Eval:",
    "Builtin:",
    "BytecodeHandler:",
    "RegExp",
)


class Phases(NamedTuple):
    """The rules in a function that keeps a frame pointer."""

    frame_pointer: int
    entered: Rule
    """Before the record is pushed, and after it is popped."""
    pushed: Rule
    """The record is on top of the stack."""
    padded: Rule
    """The same, but with padding in the place of the frame pointer."""
    body: Rule


@cache
def _phases(arch: Arch, frame_pointer: int) -> Phases:
    word = arch.word_size
    on_stack = Place(CFA, -word, load=True)
    saved = ((frame_pointer, Place(CFA, -2 * word, load=True)),)
    if arch.link is None:
        entered = Rule(Place(arch.sp, word), on_stack, method=Method.STUB)
    else:
        entered = Rule(Place(arch.sp), Place(arch.link), method=Method.LINK_REGISTER)
    padded = Rule(Place(arch.sp, 2 * word), on_stack, method=Method.STUB)
    body = Rule(Place(frame_pointer, 2 * word), on_stack, saved, Method.FRAME_RECORD, keeps_others=False)
    return Phases(frame_pointer, entered, padded._replace(saved=saved), padded, body)


def jit_rule(arch: Arch, module: Module, address: int, exact: bool) -> Rule | Chooser | None:
    """Return the rule at a runtime address: a pc, if `exact`, or else a return address."""
    (symbol,) = module.symbols([address - (not exact)])
    if symbol is None or arch.jit_frame_pointer is None:
        return None
    phases = _phases(arch, arch.jit_frame_pointer)
    if exact and address == symbol.start and (symbol.name.startswith("py::") or arch.link is not None):
        return phases.entered
    if symbol.name.startswith("py::"):
        trampoline = arch.python_trampolines.get(symbol.end - symbol.start)
        if trampoline is None:
            return None
        if address - symbol.start not in trampoline.framed:
            return phases.entered
        return phases.pushed if trampoline.saves_frame_pointer else phases.padded
    if not exact:
        return phases.body
    return partial(_by_stack if arch.link is None else _by_link_register, arch, phases, symbol, address)


def _by_stack(
    arch: Arch, phases: Phases, symbol: Symbol, address: int, peek: Peek, is_code: IsCode
) -> Rule | None:
    """In a prologue or an epilogue the frame pointer is the caller's, and following it would skip a frame."""
    top = peek(Place(arch.sp, 0, load=True))
    if top is None:
        return None
    if top == peek(Place(phases.frame_pointer)) and is_code(peek(Place(arch.sp, arch.word_size, True)) or 0):
        return phases.pushed
    if not is_code(top):
        return phases.body
    if address == symbol.start:
        return phases.entered
    # It is the return address, or an old one in a slot not yet written. Only alignment can tell.
    if symbol.name.startswith(V8_PREFIXES):
        return None
    return phases.entered if (peek(Place(arch.sp)) or 0) % 16 == 16 - arch.word_size else phases.body


def _by_link_register(
    arch: Arch, phases: Phases, symbol: Symbol, address: int, peek: Peek, is_code: IsCode
) -> Rule | None:
    """In the body the link register is as the record has it, or is left from one of the function's calls."""
    assert arch.link is not None
    link, frame = peek(Place(arch.link)), peek(Place(phases.frame_pointer))
    if link is None:
        return None
    if (frame, link) == (peek(Place(arch.sp, 0, True)), peek(Place(arch.sp, arch.word_size, True))):
        return phases.pushed
    is_recorded = link == peek(Place(phases.frame_pointer, arch.word_size, load=True))
    return (
        phases.body
        if is_recorded or symbol.start < link <= symbol.end or not is_code(link)
        else phases.entered
    )
