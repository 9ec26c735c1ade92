"""The unwinder of one run of `record`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from pyunwind.binary.finding.finder import FileFinder
from pyunwind.engine.pipeline import Pipeline
from pyunwind.perfdata.reader import PerfData
from pyunwind.walk.walker import depth_limit

if TYPE_CHECKING:
    from pyunwind.binary.finding.wanted import Wanted
    from pyunwind.perfdata.batch import Batch
    from pyunwind.walk.stacks import Stacks


class Unwinding:
    """Two passes that share what they learn of files: one over perf's output, one over postponed samples."""

    def __init__(
        self,
        source: Any,
        held: Callable[[Wanted], str | None],
        *,
        buildid_dir: str | None = None,
        max_stack: int | None = None,
        join_stacks: bool = False,
    ) -> None:
        """Raises FormatError if perf has written no header."""
        self._files = FileFinder(buildid_dir=buildid_dir)
        self._files.held = held
        self._live = PerfData(source, self._files)
        self.header = self._live.header
        self._pipeline = Pipeline(
            self.header,
            backend="auto",
            replay=True,
            max_depth=depth_limit(max_stack),
            join_stacks=join_stacks,
        )
        self.sites = self._pipeline.sites

    def live(self, at_once: Callable[[Batch, Stacks], None]) -> Iterator[tuple[Batch, Stacks]]:
        """`at_once` is shown each batch before it waits to be joined."""
        return self._pipeline.unwound(self._live.batches(), at_once)

    def again(self, source: Any, saved: str) -> Iterator[tuple[Batch, Stacks]]:
        """Unwind with the runtimes' lists as they were `saved`."""
        self._files.use_saved(saved)
        return self._pipeline.unwound(PerfData(source, self._files).batches())

    def close(self) -> None:
        self._pipeline.close()
        self._files.close()
