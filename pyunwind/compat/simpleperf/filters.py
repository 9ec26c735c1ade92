"""The options of `SetSampleFilter` (simpleperf's doc/sample_filter.md)."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyunwind.compat.simpleperf.samples import Pending

_OPTION = r"--(include|exclude)-(pid|tid|process-name|thread-name)"
_COMMAND = r"\b(?:CLOCK|(GLOBAL|PROCESS|THREAD)_(BEGIN|END))\b(.*)"


class SampleFilter:
    """A sample must match one value of each kind that is included, and none that is excluded."""

    def __init__(self) -> None:
        self._numbers: defaultdict[tuple[str, str], list[range]] = defaultdict(list)
        self._patterns: defaultdict[tuple[str, str], list[re.Pattern[str]]] = defaultdict(list)
        self._edges: dict[str, dict[int, list[int]]] = {}
        """By scope and pid or tid: the times at which ranges begin and end, in turn."""
        self.clock: str | None = None
        """That of those times, if their file names it."""

    def add(self, options: Sequence[str]) -> None:
        """Raises ValueError, OSError or re.error."""
        if len(options) % 2:
            raise ValueError(f"{options[-1]} needs a value")
        for option, value in zip(options[::2], options[1::2], strict=True):
            if option == "--filter-file":
                self._read_times(value)
            elif option == "--cpu":
                self._numbers["include", "cpu"] += _ranges(value)
            elif not (found := re.fullmatch(_OPTION, option)):
                raise ValueError(f"there is no option {option}")
            elif found[2].endswith("name"):
                self._patterns[found[1], found[2]].append(re.compile(value))
            else:
                self._numbers[found[1], found[2]] += _ranges(value)

    def admits(self, pending: Pending) -> bool:
        sample = pending.sample
        for (mode, kind), ranges in self._numbers.items():
            if any(getattr(sample, kind) in each for each in ranges) != (mode == "include"):
                return False
        for (mode, kind), patterns in self._patterns.items():
            name = pending.process_name if kind == "process-name" else sample.thread_comm
            if any(pattern.search(name) for pattern in patterns) != (mode == "include"):
                return False
        owners = {"GLOBAL": 0, "PROCESS": sample.pid, "THREAD": sample.tid}
        return all(
            bisect_right(edges.get(owners[scope], ()), sample.time) % 2
            for scope, edges in self._edges.items()
        )

    def _read_times(self, path: str) -> None:
        """A command may stand anywhere in its line, so that a log can serve as the file."""
        spans: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
        with open(path, errors="replace") as file:
            commands = re.findall(_COMMAND, file.read())
        for scope, edge, words in commands:
            if not scope:
                self.clock = words.strip()
                continue
            if not re.fullmatch(r"\s+\d+\s*" if scope == "GLOBAL" else r"\s+\d+\s+\d+\s*", words):
                raise ValueError(f"{path}: cannot read {scope}_{edge}{words}")
            *owner, time = map(int, words.split())
            times = spans[scope, sum(owner)]
            if len(times) % 2 == (edge == "END"):  # Otherwise it repeats the last one.
                if edge == "END" and time <= times[-1]:
                    raise ValueError(f"{path}: a range ends at {time}, which is not after its beginning")
                times.append(time)
        self._edges = {}
        for (scope, owner_id), times in spans.items():
            if times or scope != "GLOBAL":
                self._edges.setdefault(scope, {})[owner_id] = _joined(times)


def _ranges(text: str) -> list[range]:
    """Read a list such as "0,4-7"."""
    parts = (part.split("-") for part in text.split(","))
    return [range(int(part[0]), int(part[-1]) + 1) for part in parts]


def _joined(times: list[int]) -> list[int]:
    """Sort ranges and join those that overlap. The last may lack its end."""
    edges: list[int] = []
    for begin, end in sorted(zip(times[::2], [*times[1::2], 1 << 64], strict=False)):
        if edges and begin <= edges[-1]:
            edges[-1] = max(edges[-1], end)
        else:
            edges += begin, end
    return edges
