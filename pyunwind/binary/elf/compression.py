"""The compressed parts of ELF files."""

from __future__ import annotations

from importlib import import_module
from io import BytesIO
from typing import Any, Literal

from pyunwind.columnar.zstd import zstd_library
from pyunwind.errors import FormatError

MAX_SECTION_BYTES = 4 << 30
"""What 32-bit DWARF can address."""
MAX_RATIO = 1100
"""Above what deflate can reach; real debug information shrinks 3 to 20 times."""
MIN_LIMIT = 1 << 20

Codec = Literal["zlib", "zstd", "xz"]


def decompress(codec: Codec, data: memoryview, size: int | None = None) -> bytes:
    """Decompress `data`, to exactly `size` bytes if its header states that. Raises FormatError."""
    limit = min(max(len(data) * MAX_RATIO, MIN_LIMIT), MAX_SECTION_BYTES)
    if size is not None and size > limit:
        raise FormatError(f"a section claims to decompress to {size} bytes, past the limit of {limit}")
    wanted = (limit if size is None else size) + 1
    damage: Any = ()
    result: bytes
    try:
        if codec == "zlib":
            # ISA-L is over twice as fast, where there is a wheel of it.
            try:
                zlib = import_module("isal.isal_zlib")
            except ImportError:
                zlib = import_module("zlib")
            damage = zlib.error
            result = zlib.decompressobj().decompress(data, wanted)
        elif codec == "zstd":
            zstd = zstd_library()
            damage = (zstd.ZstdError, EOFError)
            # lld writes a frame per thread.
            result = zstd.ZstdFile(BytesIO(data)).read(wanted)
        else:
            import lzma

            damage = lzma.LZMAError
            result = lzma.LZMADecompressor(memlimit=1 << 28).decompress(data, wanted)
    except (MemoryError, ImportError) as error:
        raise FormatError(f"cannot decompress a section: {error!r}") from None
    except damage as error:
        raise FormatError(f"a compressed section is damaged: {error}") from None
    if size is None and len(result) > limit:
        raise FormatError(f"a section decompresses past the limit of {limit} bytes")
    if size not in (None, len(result)):
        raise FormatError("a compressed section does not have its stated size")
    return result
