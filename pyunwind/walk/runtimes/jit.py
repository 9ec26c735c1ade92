"""How a frame of generated code is left: by its runtime's conventions, by its own bytes, or by evidence."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from pyunwind.binary.jit.image import CodeImage
from pyunwind.binary.jit.layer import Layer
from pyunwind.binary.module import Function, Kind, Module, Symbol
from pyunwind.errors import FormatError
from pyunwind.rule import Rule, StackEnds
from pyunwind.tables.search import Tables
from pyunwind.walk.inference import tableless
from pyunwind.walk.runtimes import frame_pointer, hotspot, v8
from pyunwind.walk.runtimes.choosing import Chooser, Judge, Question
from pyunwind.walk.runtimes.phases import ENTERED, PADDED, PUSHED, phases_of

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.elf.file import Elf

PYTHON_PREFIX = "py::"
INJECTED = r"/jitted-\d+-\d+\.so$"
"""`perf inject --jit` makes such a file of each function."""


def is_generated(module: Module) -> bool:
    """Whether a module's frames are for `jit_rule`."""
    if module.kind is Kind.JIT or module.raw is not None:
        return True
    return "/jitted-" in module.path and bool(re.search(INJECTED, module.path) and module.elf)


def jit_rule(arch: Arch, module: Module, offset: int, exact: bool) -> Rule | Chooser | None:
    """Return the way out of a pc, if `exact`, or else of a return address."""
    instruction = offset - (not exact)
    if isinstance(module, Layer):
        symbols = [module.listing.symbol(row) for row in module.candidates(instruction)]
    else:
        symbols = [symbol] if (symbol := module.symbol(instruction)) else []
    read = partial(_read, arch, module, offset, exact)
    if arch.jit_frame_pointer is None:
        return read()
    if not symbols and module.kind is Kind.JIT:
        return None
    judges = [_convention(arch, module, one, offset - one.start, exact) for one in symbols] or [None]
    if None in judges and (rule := read()):
        return rule
    questions = []
    for judge, symbol in zip(judges, symbols or [Symbol("", 0, 0)], strict=True):
        if judge is None:
            judge = frame_pointer.in_leaf if exact else frame_pointer.in_caller
            judge = ENTERED if exact and offset == symbol.start else judge
        place = (offset - symbol.start, symbol.end - symbol.start) if exact and callable(judge) else ()
        questions.append(Question(judge, *place))
    if len(questions := list(dict.fromkeys(questions))) == 1 and isinstance(questions[0].judge, int):
        return phases_of(arch)[questions[0].judge]
    if exact:
        return Chooser(questions, None if None in judges else partial(read, by_table=False))
    return _for_callers(*questions)


@cache
def _for_callers(*questions: Question) -> Chooser:
    return Chooser(questions)


def _convention(arch: Arch, module: Module, symbol: Symbol, offset: int, exact: bool) -> Judge | int | None:
    """Return what the function's runtime is known to do, if anything."""
    name = symbol.name
    if name.startswith(v8.PREFIXES):
        return v8.judge(arch, name, offset, exact)
    if name.startswith(PYTHON_PREFIX):
        if not (trampoline := arch.python_trampolines.get(symbol.end - symbol.start)):
            return None
        return (
            ENTERED
            if offset not in trampoline.framed
            else PUSHED
            if trampoline.saves_frame_pointer
            else PADDED
        )
    is_hotspot = name == hotspot.INTERPRETER or hotspot.is_method(name)
    if is_hotspot or (isinstance(module, Layer) and module.listing.has(hotspot.INTERPRETER)):
        return ENTERED if exact and offset == 0 else hotspot.judge(arch, name, exact)
    return None


class _Image(Module):
    """Generated code whose bytes are known. `function` is its extent, if it is just one."""

    def __init__(self, arch: Arch, elf: Elf, function: Function | None) -> None:
        super().__init__("")
        self._arch, self._elf, self._function = arch, elf, function

    @property
    def elf(self) -> Elf:
        return self._elf

    def function(self, offset: int) -> Function | None:
        return (
            self._function if self._function and self._function.start <= offset < self._function.end else None
        )

    @cached_property
    def tables(self) -> Tables:
        return Tables(self, self._elf, self._arch, {})


_images: WeakKeyDictionary[Module, dict[int, _Image | None]] = WeakKeyDictionary()
"""By the offset at which they start."""


def _image_at(arch: Arch, module: Module, instruction: int) -> tuple[_Image | None, int]:
    """Return the image that has an instruction, and where in the module it starts."""
    start, known = 0, _images.setdefault(module, {})
    symbol = module.symbol(instruction)
    opener: Callable[[], Elf | None]
    if isinstance(module, Layer):
        if len(rows := module.candidates(instruction)) != 1 or not symbol:
            return None, 0
        start, opener = symbol.start, partial(module.listing.image, rows[0])
    elif (raw := module.raw) is not None:
        opener = partial(CodeImage, arch.elf_machine, arch.byte_order, raw)
    else:
        opener = partial(getattr, module, "elf")
    if start not in known:
        elf, function = opener(), symbol and Function(symbol.start - start, symbol.end - start)
        known[start] = _Image(arch, elf, function) if elf and elf.arch is arch else None
    return known[start], start


def _read(arch: Arch, module: Module, offset: int, exact: bool, *, by_table: bool = True) -> Rule | None:
    """Return the rule that the function's own table shows, or else its instructions."""
    back = int(not exact)
    image, start = _image_at(arch, module, offset - back)
    if image is None or (address := image.elf.code_address(offset - back - start)) is None:
        return None
    try:
        if by_table and (entry := image.tables.find(address)) and (rule := entry.rule(address)):
            return rule
    except (FormatError, StackEnds):
        return None
    if (symbol := module.symbol(offset - back)) and symbol.name.startswith(PYTHON_PREFIX):
        return None  # CPython's jitdump has other bytes in the place of a trampoline's.
    return tableless.rule_without_table(arch, image, address + back, exact)
