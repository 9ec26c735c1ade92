"""The architectures. Each folder's `abi.py` adds its `ARCHITECTURES`; nothing else lists them."""

from __future__ import annotations

import pkgutil
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from itertools import chain
from typing import TYPE_CHECKING

from pyunwind.arch.base import Arch
from pyunwind.errors import Error

if TYPE_CHECKING:
    from pyunwind.arch.steps import Decoder, Read
    from pyunwind.columnar.byte_order import ByteOrder

__all__ = ["Arch", "architectures", "decoder_for", "for_elf", "for_machine", "named"]


@cache
def _folders() -> list[str]:
    return [found.name for found in pkgutil.iter_modules(__path__) if found.ispkg]


def _family(folder: str) -> tuple[Arch, ...]:
    family: tuple[Arch, ...] = import_module(f"{__name__}.{folder}.abi").ARCHITECTURES
    return family


def _likeliest_first(machine: str = "") -> Iterator[tuple[Arch, ...]]:
    """Import the families one by one: most runs need only the first, and importing all takes 5 ms."""

    def is_unlikely(folder: str) -> tuple[bool, bool]:
        return not machine.startswith(folder), f"{__name__}.{folder}" not in sys.modules

    return map(_family, sorted(_folders(), key=is_unlikely))


def architectures() -> tuple[Arch, ...]:
    """Return every supported architecture."""
    return tuple(chain.from_iterable(map(_family, _folders())))


@cache
def for_machine(machine: str, byte_order: ByteOrder | None = None) -> Arch | None:
    """Find an architecture by our name for it, or by what `uname -m` prints, which may not tell the order."""
    for family in _likeliest_first(machine):
        candidates = [a for a in family if byte_order in (None, a.byte_order)]
        printed = (a for a in candidates if re.fullmatch(a.machines, machine))
        if arch := next((a for a in candidates if a.name == machine), None) or next(printed, None):
            return arch
    return None


@cache
def for_elf(elf_machine: int, word_size: int, byte_order: ByteOrder, flags: int = 0) -> Arch | None:
    """Find the architecture of an ELF file. `flags` is its e_flags."""
    wanted = (elf_machine, word_size, byte_order)
    candidates = chain.from_iterable(_likeliest_first())
    matching = (a for a in candidates if (a.elf_machine, a.word_size, a.byte_order) == wanted)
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
