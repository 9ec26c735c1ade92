"""Generated code whose bytes are known: from a jitdump, `perf inject --jit`, or a file that is not ELF."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, proxy

from pyunwind.arch import decoder_for
from pyunwind.binary.jit.image import CodeImage
from pyunwind.binary.jit.layer import Layer
from pyunwind.binary.module import Function, Module
from pyunwind.errors import FormatError
from pyunwind.rule import Rule, StackEnds
from pyunwind.tables.search import Tables
from pyunwind.walk.inference.callees import Callees
from pyunwind.walk.inference.code import Code
from pyunwind.walk.inference.frame_reader import FrameReader

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.arch.steps import Step
    from pyunwind.binary.elf.file import Elf


class _UnseenCallees(Callees):
    """A lone function's callees lie outside its image, and no other function follows a call in it."""

    def may_return(self, call: Step, depth: int | None = None) -> bool:
        return not self._code.ends_function(call.next)


class _Image(Module):
    """`function` is its extent, if it holds just one."""

    def __init__(self, arch: Arch, elf: Elf, function: Function | None) -> None:
        super().__init__("")
        self._arch, self._elf, self._function = arch, elf, function

    @property
    def elf(self) -> Elf:
        return self._elf

    def function(self, offset: int) -> Function | None:
        only = self._function
        return only if only and only.start <= offset < only.end else None

    @cached_property
    def tables(self) -> Tables:
        return Tables(self, self._elf, self._arch, {})

    @cached_property
    def reader(self) -> FrameReader | None:
        if not (decoder := decoder_for(self._arch, self._elf.read)):
            return None
        code = Code(proxy(self), self._elf, decoder)
        if self._function:
            code.callees = _UnseenCallees(code)
        return FrameReader(code)


_images: WeakKeyDictionary[Module, dict[int, _Image | None]] = WeakKeyDictionary()
"""By the offset at which they start."""


def _image_at(arch: Arch, module: Module, instruction: int) -> tuple[_Image, int] | None:
    """Return the image that has an instruction, and the instruction's address there."""
    known, symbol, start = _images.setdefault(module, {}), module.symbol(instruction), 0
    if isinstance(module, Layer):
        if not symbol or len(module.candidates(instruction)) > 1:
            return None
        start = symbol.start
    if start not in known:
        if isinstance(module, Layer):
            elf = module.listing.image(module.candidates(instruction)[0])
        else:
            elf = (
                module.elf if module.raw is None else CodeImage(arch.elf_machine, arch.byte_order, module.raw)
            )
        is_lone = symbol and module.raw is None
        function = Function(symbol.start - start, symbol.end - start) if symbol and is_lone else None
        known[start] = _Image(arch, elf, function) if elf and elf.arch is arch else None
    address = image.elf.code_address(instruction - start) if (image := known[start]) else None
    return (image, address) if image and address is not None else None


def rule_by_table(arch: Arch, module: Module, offset: int, exact: bool) -> Rule | None:
    """Return what the function's own unwind table says, at a pc if `exact`, or else at a return address."""
    if not (found := _image_at(arch, module, offset - (not exact))):
        return None
    image, address = found
    try:
        return entry.rule(address) if (entry := image.tables.find(address)) else None
    except (FormatError, StackEnds):
        return None


def rule_by_instructions(arch: Arch, module: Module, offset: int, exact: bool) -> Rule | None:
    """The same, by reading the function."""
    if not (found := _image_at(arch, module, offset - (not exact))) or not (reader := found[0].reader):
        return None
    return reader.at_pc(found[1]) if exact else reader.at_return_address(found[1] + 1)
