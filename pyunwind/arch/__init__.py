"""The architectures. Each folder's `abi.py` adds its `ARCHITECTURES`; nothing else lists them."""

from __future__ import annotations

import os
import re
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from pyunwind.arch.base import Arch
from pyunwind.errors import Error

if TYPE_CHECKING:
    from pyunwind.arch.steps import Decoder, Read
    from pyunwind.columnar.arrays import ByteOrder

__all__ = ["Arch", "architectures", "decoder_for", "for_elf", "for_machine", "named"]


@cache
def architectures() -> tuple[Arch, ...]:
    """Return every supported architecture."""
    folders = sorted(name for name in os.listdir(__path__[0]) if name.isalnum())
    modules = (import_module(f"{__name__}.{folder}.abi") for folder in folders)
    return tuple(arch for module in modules for arch in module.ARCHITECTURES)


def for_machine(machine: str) -> Arch | None:
    """Find an architecture by our name for it, or by what `uname -m` prints."""
    matching = (a for a in architectures() if machine == a.name or re.fullmatch(a.machines, machine))
    return next(matching, None)


def for_elf(elf_machine: int, word_size: int, byte_order: ByteOrder) -> Arch | None:
    """Find the architecture of an ELF file."""
    wanted = (elf_machine, word_size, byte_order)
    return next((a for a in architectures() if (a.elf_machine, a.word_size, a.byte_order) == wanted), None)


def named(name: str) -> Arch:
    """Like `for_machine`, for a name that a user gave."""
    arch = for_machine(name)
    if arch is None:
        known = ", ".join(a.name for a in architectures())
        raise Error(f"unknown architecture {name!r}; the supported ones are {known}")
    return arch


def decoder_for(arch: Arch, read: Read) -> Decoder | None:
    """Return a decoder of the code that `read` serves, if the architecture has one. It is imported now."""
    if arch.instruction_set is None:
        return None
    decoder: Decoder = import_module(f"{__name__}.{arch.instruction_set}.decoder").DECODER(arch, read)
    return decoder
