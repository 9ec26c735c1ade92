"""How a frame of generated code is left: by its runtime's conventions, by its own bytes, or by evidence."""

from __future__ import annotations

from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from pyunwind.binary.jit.hotspot_map import INTERPRETER, UNKNOWN_METHOD, is_method
from pyunwind.binary.jit.layer import Layer
from pyunwind.binary.module import Kind, Module, Symbol
from pyunwind.rule import Stop
from pyunwind.walk.runtimes import erlang, frame_pointer, hotspot, julia, sbcl, v8
from pyunwind.walk.runtimes.choosing import Chooser, Judge, Question
from pyunwind.walk.runtimes.phases import ENTERED, PADDED, PUSHED, phases_of

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.columnar.arrays import Ints
    from pyunwind.rule import Rule

PYTHON_PREFIX = "py::"
WASMTIME_STUB = r"wasm\[\d+\]::array_to_wasm_trampoline"
"""Wasmtime lists one for each function that can be called from outside. All its code keeps frame pointers."""
OPENING = 32
"""In bytes. Past this, no convention tells one address of a function from another."""
_NO_SYMBOL = Symbol("", 0, 0)


def stand_ins(arch: Arch, module: Module, offsets: Ints, exact: bool) -> Ints:
    """Return for each offset one that has the same `jit_rule`, so that a function takes few of those."""
    if arch.jit_frame_pointer is None:
        return offsets
    if exact and sbcl.is_lisp(module):
        return np.full_like(offsets, offsets[0])
    if module.kind is not Kind.JIT:
        return offsets
    if not isinstance(module, Layer):  # Code that nothing lists has no rule.
        is_unlisted = module.symbol_numbers((offsets - (not exact)).view(np.uint64)) == 0
        return np.where(is_unlisted, offsets[is_unlisted.argmax()], offsets)
    starts = module.tenants.find((offsets - (not exact)).view(np.uint64))
    is_alike = (starts >= 0) & (offsets > starts + OPENING)
    if module.listing.has_code:  # Code that follows no known convention is read, address by address.
        functions, places = np.unique(starts[is_alike], return_inverse=True)
        names = [module.listing.name(module.candidates(start)[0]) for start in functions.tolist()]
        is_known = [name.startswith(v8.PREFIXES) or is_method(name) for name in names]
        is_alike[is_alike] = np.array(is_known, np.bool_).take(places)
    return np.where(is_alike, starts + OPENING, offsets)


def may_be_caller(arch: Arch, module: Module, offset: int) -> bool:
    """A file that is not ELF does not tell its code from its data. A runtime's list does."""
    if module.raw is None:
        return True
    from pyunwind.walk.runtimes import images

    return images.follows_call(arch, module, offset)


def jit_rule(arch: Arch, module: Module, offset: int, exact: bool) -> Rule | Chooser | Stop | None:
    """Return the way out of a pc, if `exact`, or else of a return address."""
    if sbcl.is_lisp(module):
        return None
    if isinstance(module, Layer):
        symbols = [module.listing.symbol(row) for row in module.candidates(offset - (not exact))]
    elif symbol := module.symbol(offset - (not exact)):
        symbols = [symbol]
    else:
        symbols = [] if module.kind is Kind.JIT else [_NO_SYMBOL]
    if not symbols:
        return None
    if symbols[0].name.startswith(hotspot.CONTINUATION_STUBS):
        return Stop.STACK_SWITCH
    if not exact and (stop := erlang.ending(symbols[0].name)):
        return stop
    if arch.jit_frame_pointer is None:
        return _read(arch, module, offset, exact, symbols[0])
    judges = [_convention(arch, module, one, offset - one.start, exact) for one in symbols]
    if None in judges and (rule := _read(arch, module, offset, exact, symbols[0])):
        return rule
    pairs = zip(judges, symbols, strict=True)
    questions = list(dict.fromkeys(_question(judge, symbol, offset, exact) for judge, symbol in pairs))
    if len(questions) == 1 and isinstance(questions[0].judge, int):
        return phases_of(arch)[questions[0].judge]
    if not exact:
        return _for_callers(*questions)
    last_resort = partial(_reread, arch, module) if _has_code(module) and None not in judges else None
    return Chooser(questions, None if isinstance(module, Layer) else offset, last_resort)


def _question(judge: Judge | int | None, symbol: Symbol, offset: int, exact: bool) -> Question:
    """Without a convention, it goes by the evidence. Only a leaf's place in its function matters."""
    if not exact:
        return Question(frame_pointer.in_caller if judge is None else judge)
    if judge is None:
        judge = ENTERED if offset == symbol.start else frame_pointer.in_leaf
    return Question(judge) if isinstance(judge, int) else Question(judge, symbol.start, symbol.end)


@cache
def _for_callers(*questions: Question) -> Chooser:
    return Chooser(questions)


def _convention(arch: Arch, module: Module, symbol: Symbol, offset: int, exact: bool) -> Judge | int | None:
    """Return what the function's runtime is known to do, if anything."""
    name = symbol.name
    if name.startswith(v8.PREFIXES):
        return v8.judge(arch, name, offset, exact)
    if name.startswith(PYTHON_PREFIX):
        return _in_trampoline(arch, symbol.end - symbol.start, offset)
    if name.startswith(julia.PREFIXES):
        return julia.in_caller if not exact else ENTERED if offset == 0 else julia.in_leaf
    # A stub's name does not tell its runtime, but the rest of its list does. Its own bytes tell more.
    listing = module.listing if isinstance(module, Layer) and not module.listing.has_code else None
    is_java = name == INTERPRETER or is_method(name)
    if is_java or (listing and hotspot.wrote(listing)):
        is_entry = offset == 0 and name != UNKNOWN_METHOD
        return ENTERED if exact and is_entry else hotspot.judge(arch, name, exact)
    if listing and listing.has(WASMTIME_STUB):
        return ENTERED if exact and offset == 0 else frame_pointer.kept(exact)
    return None


def _in_trampoline(arch: Arch, size: int, offset: int) -> int | None:
    """CPython gives each function a copy of the same few instructions."""
    if not (trampoline := arch.python_trampolines.get(size)):
        return None
    if offset not in trampoline.framed:
        return ENTERED
    return PUSHED if trampoline.saves_frame_pointer else PADDED


def _has_code(module: Module) -> bool:
    return module.listing.has_code if isinstance(module, Layer) else module.kind is not Kind.JIT


def _read(arch: Arch, module: Module, offset: int, exact: bool, symbol: Symbol) -> Rule | None:
    """Return the rule that the function's own table shows, or else its instructions."""
    if not _has_code(module):
        return None
    from pyunwind.walk.runtimes import images

    rule = images.rule_by_table(arch, module, offset, exact)
    # CPython's jitdump has other bytes in the place of a trampoline's.
    if rule or symbol.name.startswith(PYTHON_PREFIX):
        return rule
    return images.rule_by_instructions(arch, module, offset, exact)


def _reread(arch: Arch, module: Module, offset: int) -> Rule | None:
    """Settle a pc that the conventions leave open."""
    from pyunwind.walk.runtimes import images

    return images.rule_by_instructions(arch, module, offset, True)
