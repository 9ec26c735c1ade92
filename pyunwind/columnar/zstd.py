"""zstd, which is in the standard library from Python 3.14."""

import sys
from typing import Any


def zstd_library() -> Any:
    """Most recordings are read without it, so it is imported late."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd
