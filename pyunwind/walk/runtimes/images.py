"""Generated code whose bytes are known: from a jitdump, `perf inject --jit`, or a file that is not ELF."""

from __future__ import annotations

from functools import cached_property, partial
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
    from collections.abc import Callable

    from pyunwind.arch import Arch
    from pyunwind.arch.steps import Step
    from pyunwind.binary.elf.file import Elf
    from pyunwind.walk.inference.from_entry import FunctionFrames


class _UnseenCallees(Callees):
    """A lone function's callees lie outside its image, and no other function follows a call in it."""

    def may_return(self, call: Step, depth: int | None = None) -> bool:
        return not self._code.ends_function(call.next)


class _ImageReader(FrameReader):
    """Generated code need not align its stack, so that tells nothing of where a function begins."""

    def _readings(self, address: int) -> list[FunctionFrames]:
        return self._prologues.readings(address)


class _LoneReader(_ImageReader):
    """A function that leaves only by jumps out of its image has no return to read up to."""

    def _readings(self, address: int) -> list[FunctionFrames]:
        if readings := super()._readings(address):
            return readings
        # A runtime also lists pieces that run in another's frame, so not every start is an entry.
        segment = self.code.elf.code_segments[0]
        frames = self._function(segment.address, segment.address + segment.size)
        return [frames] if frames.opens_with_record else []


class _Image(Module):
    """Its offsets count from the start of its code."""

    def __init__(self, arch: Arch, elf: Elf, is_lone: bool) -> None:
        super().__init__("")
        self._arch, self._elf, self._is_lone = arch, elf, is_lone

    @property
    def elf(self) -> Elf:
        return self._elf

    def function(self, offset: int) -> Function | None:
        size = self._elf.code_segments[0].size
        return Function(0, size) if self._is_lone and 0 <= offset < size else None

    @cached_property
    def tables(self) -> Tables:
        return Tables(self, self._elf, self._arch, {})

    @cached_property
    def reader(self) -> FrameReader | None:
        if not (decoder := decoder_for(self._arch, self._elf.read)):
            return None
        code = Code(proxy(self), self._elf, decoder)
        if not self._is_lone:
            return _ImageReader(code)
        code.callees = _UnseenCallees(code)
        return _LoneReader(code)


_images: WeakKeyDictionary[Module, dict[int, _Image | None]] = WeakKeyDictionary()
"""By the offset at which they start."""


def _image_at(arch: Arch, module: Module, instruction: int) -> tuple[_Image, int] | None:
    """Return the image that has an instruction, and the instruction's address there."""
    if not (found := _source(arch, module, instruction)):
        return None
    (start, is_lone, opened), known = found, _images.setdefault(module, {})
    if start not in known:
        elf = opened()
        known[start] = _Image(arch, elf, is_lone) if elf and elf.arch is arch else None
    address = image.elf.code_address(instruction - start) if (image := known[start]) else None
    return (image, address) if image and address is not None else None


def _source(
    arch: Arch, module: Module, instruction: int
) -> tuple[int, bool, Callable[[], Elf | None]] | None:
    """Return the offset at which the image starts, whether it is of one function, and what makes it."""
    if isinstance(module, Layer):
        rows, symbol = module.candidates(instruction), module.symbol(instruction)
        return (
            (symbol.start, True, partial(module.listing.image, rows[0]))
            if symbol and len(rows) == 1
            else None
        )
    image = partial(CodeImage, arch.elf_machine, arch.byte_order)
    if module.raw is not None:
        return 0, False, partial(image, module.raw)
    if (elf := module.elf) and elf.arch is arch and (text := elf.section(".text")):
        # `perf inject --jit` leaves the table outside the file's segments, where it would not be found.
        table = elf.section(".eh_frame")
        return (
            text.offset,
            True,
            lambda: image(elf.contents(text), bytes(elf.contents(table) if table else b"")),
        )
    return None


def rule_by_table(arch: Arch, module: Module, offset: int, exact: bool) -> Rule | None:
    """Return what the function's own unwind table says, at a pc if `exact`, or else at a return address."""
    if not (found := _image_at(arch, module, offset - (not exact))):
        return None
    image, address = found
    try:
        return entry.rule(address) if (entry := image.tables.find(address)) else None
    except (FormatError, StackEnds):
        return None


def follows_call(arch: Arch, module: Module, offset: int) -> bool:
    """Whether `offset` can be a return address."""
    if not (found := _image_at(arch, module, offset - 1)) or not (reader := found[0].reader):
        return True
    return reader.code.call_before(found[1] + 1) is not None


def rule_by_instructions(arch: Arch, module: Module, offset: int, exact: bool) -> Rule | None:
    """The same, by reading the function."""
    if not (found := _image_at(arch, module, offset - (not exact))) or not (reader := found[0].reader):
        return None
    return reader.at_pc(found[1]) if exact else reader.at_return_address(found[1] + 1)
