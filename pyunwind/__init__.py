"""Turn perf samples into call stacks, for any architecture on any host."""

from __future__ import annotations

from importlib import import_module

TYPE_CHECKING = False  # `pyunwind --help` should not wait for `typing`, let alone NumPy.
if TYPE_CHECKING:
    from pyunwind.binary.module import Kind
    from pyunwind.errors import BackendError, Error, FormatError, RecordingWarning
    from pyunwind.frames import Frame, Sample, Stack
    from pyunwind.live import capture
    from pyunwind.profiling import Profile
    from pyunwind.recording import Recording, open, profile
    from pyunwind.rule import Method, Stop
    from pyunwind.unwinder import AddressSpace, Registers, Unwinder

__version__ = "0.1.0"
__all__ = [
    "AddressSpace",
    "BackendError",
    "Error",
    "FormatError",
    "Frame",
    "Kind",
    "Method",
    "Profile",
    "Recording",
    "RecordingWarning",
    "Registers",
    "Sample",
    "Stack",
    "Stop",
    "Unwinder",
    "capture",
    "open",
    "profile",
]

_HOMES = {
    "binary.module": ["Kind"],
    "errors": ["BackendError", "Error", "FormatError", "RecordingWarning"],
    "frames": ["Frame", "Sample", "Stack"],
    "live": ["capture"],
    "profiling": ["Profile"],
    "recording": ["Recording", "open", "profile"],
    "rule": ["Method", "Stop"],
    "unwinder": ["AddressSpace", "Registers", "Unwinder"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
