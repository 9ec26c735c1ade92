"""Rewriting an entry as a tiny .eh_frame of its own, for a function at a made-up address.

The instructions are the file's. All around them is ours, so it does not matter to a library which
section they came from, where the file was loaded, or what else in it is damaged.
"""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from pyunwind.columnar.byte_order import STRUCT_ORDER
from pyunwind.tables.cfi_program import DEF_CFA

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.tables.cfi_program import Conventions

CIE_VERSION = 3
"""The first in which the return column is a LEB128: DWARF 3, section 6.4.1."""


def leb128(value: int, *, signed: bool = False) -> bytes:
    """Encode a number in groups of seven bits."""
    size = max(((~value if value < 0 else value).bit_length() + signed + 6) // 7, 1)
    return bytes(((value >> (7 * index)) & 0x7F) | ((index < size - 1) << 7) for index in range(size))


class StagedCie:
    """A CIE without augmentation. `defaults` are instructions that run before the file's own."""

    def __init__(self, arch: Arch, conventions: Conventions, defaults: bytes) -> None:
        order = STRUCT_ORDER[arch.byte_order]
        body = b"".join(
            [
                struct.pack(order + "IBx", 0, CIE_VERSION),
                leb128(conventions.code_alignment),
                leb128(conventions.data_alignment, signed=True),
                leb128(conventions.return_column),
                bytes([DEF_CFA, arch.sp, 0]),
                defaults,
                conventions.initial_instructions,
            ]
        )
        self.data = struct.pack(order + "I", len(body)) + body
        self._fde_head = struct.Struct(order + ("IIII" if arch.word_size == 4 else "IIQQ"))

    def with_fde(self, program: bytes, start: int, size: int) -> bytes:
        """Return the CIE, followed by an FDE."""
        head = self._fde_head
        return self.data + head.pack(head.size - 4 + len(program), len(self.data) + 4, start, size) + program
