"""The architectures. Each folder's `abi.py` adds its `ARCHITECTURES`; nothing else lists them."""

from __future__ import annotations

import pkgutil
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
    folders = (found.name for found in pkgutil.iter_modules(__path__) if found.ispkg)
    modules = (import_module(f"{__name__}.{folder}.abi") for folder in folders)
    return tuple(arch for module in modules for arch in module.ARCHITECTURES)


def for_machine(machine: str, byte_order: ByteOrder | None = None) -> Arch | None:
    """Find an architecture by our name for it, or by what `uname -m` prints, which may not tell the order."""
    candidates = [a for a in architectures() if byte_order in (None, a.byte_order)]
    printed = (a for a in candidates if re.fullmatch(a.machines, machine))
    return next((a for a in candidates if a.name == machine), None) or next(printed, None)


def for_elf(elf_machine: int, word_size: int, byte_order: ByteOrder, flags: int = 0) -> Arch | None:
    """Find the architecture of an ELF file. `flags` is its e_flags."""
    wanted = (elf_machine, word_size, byte_order)
    matching = (a for a in architectures() if (a.elf_machine, a.word_size, a.byte_order) == wanted)
    return next((a for a in matching if not flags & a.other_abi_flags), None)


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
