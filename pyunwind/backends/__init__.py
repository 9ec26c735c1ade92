"""The ops tables, and the choice between them. docs/native.md tells how to write one."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pyunwind.backends.base import Backend, Caller, FrameState
from pyunwind.backends.python import PythonBackend, apply
from pyunwind.errors import BackendError
from pyunwind.rule import CFA, Place, Rule, StackEnds
from pyunwind.tables.entry import Entry

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.backends.sandbox.library import LibraryBackend

__all__ = ["CFA", "Backend", "Caller", "Entry", "FrameState", "Place", "Rule", "StackEnds", "apply"]

NAMES = ("libdw", "libunwind", "python")
"""In the order that "auto" tries them."""

Choice = str | Backend | type[Backend]
"""What `backend=` takes: a name, or a user's own ops table or its class."""


def name_of(choice: Choice) -> str:
    """Raises BackendError for what is no backend."""
    if isinstance(choice, str) and choice in ("auto", *NAMES):
        return choice
    if not issubclass(choice if isinstance(choice, type) else type(choice), Backend):
        raise BackendError(f"unknown backend {choice!r}; choose auto, {', '.join(NAMES)}, or pass a Backend")
    name = getattr(choice, "name", None)
    if not (isinstance(name, str) and name and name.isprintable()):
        raise BackendError(f"the backend {choice!r} needs a `name`, for its frames to carry")
    return name


def load(choice: Choice, arch: Arch) -> Backend:
    """Make an architecture's ops table. Raises BackendError, which says what to install."""
    name = name_of(choice)
    if not isinstance(choice, str):
        from pyunwind.backends.custom import CustomBackend

        return CustomBackend(choice, arch)
    if name == "auto":
        for native in NAMES[:-1]:
            with suppress(BackendError):
                return load(native, arch)
    if name in ("auto", "python"):
        return PythonBackend(arch)
    return load_library(name, arch)


def load_library(name: str, arch: Arch) -> LibraryBackend:
    """Make the ops table of "libdw" or "libunwind". One that fails to start raises BackendError too."""
    try:
        if name == "libdw":
            from pyunwind.backends.libdw import LibdwBackend

            return LibdwBackend(arch)
        from pyunwind.backends.libunwind import LibunwindBackend

        return LibunwindBackend(arch)
    except (OSError, AttributeError, MemoryError) as error:  # No room, a missing function, no callbacks.
        raise BackendError(f"{name} does not start for {arch} ({error!r}); use another backend") from error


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
