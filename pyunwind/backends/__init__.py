"""The ops tables, and the choice between them."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pyunwind.errors import BackendError

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.backends.base import Backend

NAMES = ("libdw", "libunwind", "python")
"""In the order that "auto" tries them."""


def check_name(name: str) -> None:
    if name not in ("auto", *NAMES):
        raise BackendError(f"unknown backend {name!r}; choose auto, {', '.join(NAMES)}")


def load(name: str, arch: Arch) -> Backend:
    """Make an architecture's ops table. Raises BackendError, which says what to install."""
    check_name(name)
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
    from pyunwind.backends.python import PythonBackend

    return PythonBackend(arch)


def availability() -> dict[str, Any]:
    """Try every backend on every architecture."""
    from pyunwind.arch import architectures

    matrix: dict[str, Any] = {}
    for arch in architectures():
        row = matrix[arch.name] = {}
        for name in NAMES:
            try:
                backend = load(name, arch)
            except BackendError as error:
                row[name] = {"available": False, "reason": str(error)}
            else:
                row[name] = {"available": True, "library": backend.library}
                backend.close()
    return matrix
