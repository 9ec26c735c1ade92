"""Instruction decoders, for code that no table describes. Each is imported when first needed."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.arch.code.steps import Decoder, Read


def decoder_for(arch: Arch, read: Read) -> Decoder | None:
    """Return a decoder of the code that `read` serves, if the architecture has one."""
    if arch.instruction_set is None:
        return None
    decoder: Decoder = import_module(f"{__name__}.{arch.instruction_set}").DECODER(arch, read)
    return decoder
