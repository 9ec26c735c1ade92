"""Where the shared libraries are."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CDLL, c_char_p, c_void_p, cast
from typing import Any


@contextmanager
def bundled(name: str) -> Iterator[str]:
    """Give a path to one of the package's libraries. From a zip it is a copy, which lasts for the block."""
    from importlib.resources import as_file, files

    with as_file(files("pyunwind.native") / "lib" / name) as path:
        yield os.fspath(path)


def file_of(function: Any) -> str:
    """Ask the dynamic loader which file a function is in."""
    info = (c_char_p * 4)()  # A Dl_info, whose first field is dli_fname.
    CDLL(None).dladdr(cast(function, c_void_p), info)
    return os.fsdecode(info[0] or b"")
