"""The ops tables, and the choice between them."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from pyunwind.errors import BackendError

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.backends.base import Backend

NAMES = ("libdw", "libunwind", "python")
"""In the order that "auto" tries them."""


def load(name: str, arch: Arch) -> Backend:
    """Make an architecture's ops table. Raises BackendError, which says what to install."""
    if name == "auto":
        for native in NAMES[:-1]:
            with suppress(BackendError):
                return load(native, arch)
    if name == "libdw":
        from pyunwind.backends.libdw import LibdwBackend

        return LibdwBackend(arch)
    if name == "libunwind":
        from pyunwind.backends.libunwind import LibunwindBackend

        return LibunwindBackend(arch)
    if name in ("auto", "python"):
        from pyunwind.backends.python import PythonBackend

        return PythonBackend(arch)
    raise BackendError(f"unknown backend {name!r}; choose auto, {', '.join(NAMES)}")
