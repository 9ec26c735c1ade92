"""A progress bar for long runs, on a terminal only."""

from __future__ import annotations

import time
from typing import Any

DELAY_SECONDS = 1.0


class Progress:
    """Most runs are over before the bar would appear, and never import it."""

    def __init__(self) -> None:
        self._due = time.monotonic() + DELAY_SECONDS
        self._bar: Any = None

    def __call__(self, done: int, total: int | None) -> None:
        if self._bar is None and time.monotonic() >= self._due:
            from tqdm import tqdm

            self._bar = tqdm(
                desc="unwinding", total=total, initial=done, unit="B", unit_scale=True, leave=False
            )
        if self._bar is not None:
            self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
