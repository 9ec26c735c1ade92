"""Turn perf samples into call stacks, for any architecture on any host."""

from __future__ import annotations

from importlib import import_module

TYPE_CHECKING = False  # `pyunwind --help` should not wait for `typing`, let alone NumPy.
if TYPE_CHECKING:
    from pyunwind.binary.module import Kind
    from pyunwind.errors import BackendError, Error, FormatError, RecordingWarning
    from pyunwind.frames import Frame, Sample, Stack
    from pyunwind.live import capture
    from pyunwind.outputs.profile import Profile
    from pyunwind.profiles.comparison import Change
    from pyunwind.profiles.entries import ProfileEntry, ProfileFrame
    from pyunwind.profiles.shares import Share
    from pyunwind.recording import Recording, open, profile
    from pyunwind.remote.raw import RawSample
    from pyunwind.remote.registers import Registers
    from pyunwind.remote.space import AddressSpace, MappedCode
    from pyunwind.rule import Method, Stop
    from pyunwind.unwinder import Unwinder

__version__ = "0.1.0"
__all__ = [
    "AddressSpace",
    "BackendError",
    "Change",
    "Error",
    "FormatError",
    "Frame",
    "Kind",
    "MappedCode",
    "Method",
    "Profile",
    "ProfileEntry",
    "ProfileFrame",
    "RawSample",
    "Recording",
    "RecordingWarning",
    "Registers",
    "Sample",
    "Share",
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
    "profiles.comparison": ["Change"],
    "profiles.entries": ["ProfileEntry", "ProfileFrame"],
    "profiles.shares": ["Share"],
    "outputs.profile": ["Profile"],
    "recording": ["Recording", "open", "profile"],
    "remote.raw": ["RawSample"],
    "remote.registers": ["Registers"],
    "remote.space": ["AddressSpace", "MappedCode"],
    "rule": ["Method", "Stop"],
    "unwinder": ["Unwinder"],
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
