"""Making up an ELF file, for libdw, which takes its input in no other form.

https://refspecs.linuxfoundation.org/elf/gabi4+/ch4.eheader.html and ch4.sheader.html
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyunwind.binary.elf.file import SECTION_HEADER
from pyunwind.columnar.byte_order import STRUCT_ORDER

if TYPE_CHECKING:
    from pyunwind.columnar.byte_order import ByteOrder

FILE_HEADER = "4sBBB9xHHIWWWIHHHHHH"
ELF_CLASSES = {4: 1, 8: 2}
ELF_DATA = {"little": 1, "big": 2}
EV_CURRENT, ET_EXEC = 1, 2
SHT_PROGBITS, SHT_STRTAB = 1, 3
NAMES_SECTION, FIRST_SECTION = 1, 2


def made_up_headers(
    machine: int, word_size: int, byte_order: ByteOrder, sections: Sequence[str], size: int
) -> bytes:
    """Return a file but for its last `size` bytes, which are the contents of each of its sections.

    These are numbered from FIRST_SECTION.
    """
    order, word = STRUCT_ORDER[byte_order], "I" if word_size == 4 else "Q"
    header, row = (
        struct.Struct(order + fields.replace("W", word)) for fields in (FILE_HEADER, SECTION_HEADER)
    )
    names = "\0".join(["", *sections, ""]).encode()
    count = FIRST_SECTION + len(sections)
    names_at = header.size + count * row.size

    def section(name_at: int, kind: int, offset: int, size: int) -> bytes:
        return row.pack(name_at, kind, 0, 0, offset, size, 0, 0, 1, 0)

    rows = [bytes(row.size), section(0, SHT_STRTAB, names_at, len(names))]
    for name in sections:
        rows.append(section(names.index(f"{name}\0".encode()), SHT_PROGBITS, names_at + len(names), size))
    identity = (b"\x7fELF", ELF_CLASSES[word_size], ELF_DATA[byte_order], EV_CURRENT)
    # No entry point, segments or flags. The section headers follow this one.
    layout = (0, 0, header.size, 0, header.size, 0, 0, row.size, count, NAMES_SECTION)
    return header.pack(*identity, ET_EXEC, machine, EV_CURRENT, *layout) + b"".join(rows) + names
