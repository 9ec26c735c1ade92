"""What iterating over a profile gives."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from pyunwind.binary.module import Kind
    from pyunwind.columnar.arrays import Objects
    from pyunwind.profiles.locations import Locations
    from pyunwind.rule import Stop


class ProfileFrame(NamedTuple):
    """One call in a profile's stack. It stands for that code in any process, so it has no address."""

    name: str
    """Outside any symbol, the file and where the function starts, as in `libc.so.6+0x271d0`."""
    module: str
    kind: Kind
    inlined: bool
    joined: bool
    offset: int
    """0 in a profile made without lines, where `file` and `line` are None."""
    file: str | None
    line: int | None


class ProfileEntry(NamedTuple):
    """The samples of one thread that have one stack."""

    comm: str
    pid: int
    tid: int
    frames: tuple[ProfileFrame, ...]
    """Leaf first."""
    stop: Stop
    samples: int
    period: int
    """Their sum; or that of the weight that the profile was made with."""


def profile_frames(locations: Locations) -> Objects:
    """Return a frame for each scope."""
    modules = locations.scope_modules.items()
    frames = map(
        ProfileFrame,
        locations.names.items(),
        [module.path for module in modules],
        [module.kind for module in modules],
        locations.inlined.tolist(),
        locations.joined.repeat(locations.depths).tolist(),
        locations.offsets.repeat(locations.depths).tolist(),
        [file or None for file in locations.files.items()],
        [line or None for line in locations.lines.tolist()],
    )
    return np.fromiter(frames, object, len(modules))
