"""One profile from many recordings."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from pyunwind.outputs.profile import Profile
from pyunwind.recording import Recording

if TYPE_CHECKING:
    from concurrent.futures import Executor


def profile(
    paths: Iterable[str | os.PathLike[str]],
    *,
    executor: Executor | None = None,
    lines: bool = True,
    **options: Any,
) -> Profile:
    """Profile each recording and merge the results. `options` are those of `open`.

    With an executor, each recording is one task, and its worker must be able to read the paths.
    """
    options = {name: list(value) if isinstance(value, Iterator) else value for name, value in options.items()}
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    task = partial(_profile_one, lines=lines, options=options)
    return Profile.merge(executor.map(task, paths) if executor else map(task, paths))


def _profile_one(path: str | os.PathLike[str], lines: bool, options: dict[str, Any]) -> Profile:
    with Recording(path, **options) as recording:
        return recording.profile(lines=lines)
