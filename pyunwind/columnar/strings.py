"""Text as C lays it out in a buffer."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer


def c_string(data: Buffer) -> str:
    """Return the text before the first NUL. A byte that is not UTF-8 shows as an escape."""
    return bytes(data).partition(b"\0")[0].decode(errors="backslashreplace")
