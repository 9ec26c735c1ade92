"""Counting why stacks are unfinished, and in which files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.binary.finding.search import USED
from pyunwind.binary.module import Attempt, Kind
from pyunwind.perfdata.constants import LARGEST_DUMP
from pyunwind.perfdata.stored import Legend
from pyunwind.rule import STOPS, UNFINISHED, Method, Stop
from pyunwind.walk.node import HOWS
from pyunwind.walk.runtimes import sbcl
from pyunwind.walk.sites import SOMEWHERE_IN_KERNEL, UNKNOWN, UNKNOWN_IN_KERNEL

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Flags, Ints
    from pyunwind.engine.naming import Names
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.header import Header
    from pyunwind.walk.stacks import Stacks

SP_GRAIN = 256
"""The sps of exhausted stacks are counted in steps of so many bytes."""
V8_BUILTIN = "Builtins_"
"""How their names begin. V8 generates them while it is built, with no tables."""
_REST_OF_RECORD = 4096
"""The largest dumps are trimmed by what else their record holds."""
_READ_FROM_CODE = (Method.FRAME_RECORD, Method.LINK_REGISTER, Method.INSTRUCTIONS)


class File(NamedTuple):
    path: str
    build_id: str
    kind: Kind
    is_lisp: bool = False
    is_appended: bool = False
    """It stands for code that was added to the file's end."""


UNMAPPED = File(UNKNOWN.path, "", UNKNOWN.kind)


@dataclass
class Findings:
    """What one pass, or one worker's share of it, saw."""

    stops: Counter[Stop] = field(default_factory=Counter)
    endings: Counter[tuple[Stop, File, str]] = field(default_factory=Counter)
    """Unfinished stacks, by the function that they end in."""
    unnamed: Counter[File] = field(default_factory=Counter)
    """Frames outside any symbol."""
    tableless: Counter[File] = field(default_factory=Counter)
    """Frames that were left by reading instructions, for want of a table."""
    attempts: dict[File, list[Attempt]] = field(default_factory=dict)
    short_dumps: int = 0
    """Exhausted dumps that were smaller than perf asked for."""
    exhausted: Counter[tuple[int, ...]] = field(default_factory=Counter)
    """The other exhausted dumps, by thread, the end of its process's main stack, and coarse sp."""
    tops: Counter[tuple[int, ...]] = field(default_factory=Counter)
    """Complete stacks, by thread, the end of its process's main stack, and outermost sp."""
    too_few_registers: int = 0
    """Samples that have user registers, but not those that a walk starts from."""

    @classmethod
    def of_all(cls, parts: list[Findings]) -> Findings:
        found = cls()
        for part in parts:
            for name in vars(part).keys() - {"attempts"}:
                setattr(found, name, getattr(found, name) + getattr(part, name))
            for file, attempts in part.attempts.items():
                found.add_attempts(file, attempts)
        return found

    def add_attempts(self, file: File, attempts: list[Attempt]) -> None:
        """Keep the search that failed, or else the longest. The vdsos of two word sizes are one `File`."""

        def weight(search: list[Attempt]) -> tuple[bool, int]:
            return all(attempt.outcome != USED for attempt in search), len(search)

        if attempts:
            self.attempts[file] = max(attempts, self.attempts.get(file, attempts), key=weight)


def dump_sizes(header: Header) -> list[int]:
    """Return how much of the stack each event asked for, also if the dumps have been removed since."""
    legend = Legend.of(header)
    return legend.dump_sizes if legend else [event.stack_request for event in header.events]


def examine(unwound: Iterable[tuple[Batch, Stacks]], names: Names, header: Header) -> Findings:
    """Count what `account` needs, in one pass."""
    found = Findings()
    requests = np.array(dump_sizes(header))
    unfinished = np.array([stop in UNFINISHED for stop in STOPS])
    endings: Counter[tuple[int, ...]] = Counter()
    frames = np.zeros((2, 0), np.int64)
    for batch, stacks in unwound:
        found.stops.update(dict(zip(STOPS, np.bincount(stacks.stop).tolist(), strict=False)))
        size = len(names.sites)
        frames = np.hstack([frames, np.zeros((2, size - frames.shape[1]), np.int64)])
        frames[0] += np.bincount(stacks.sites, minlength=size)
        by_reading = np.array([method in _READ_FROM_CODE for method, _ in HOWS])
        # A recorded chain's link register is used where a table says so, not for want of one.
        is_read = by_reading.take(stacks.hows) & np.repeat(stacks.lengths > stacks.recorded, stacks.lengths)
        frames[1] += np.bincount(stacks.sites[:-1][is_read[1:]], minlength=size)
        _count(endings, unfinished.take(stacks.stop), stacks.stop, stacks.sites.take(stacks.bounds[1:] - 1))
        has_none = stacks.stop == STOPS.index(Stop.NO_USER_REGISTERS)
        found.too_few_registers += int((has_none & (batch.abi != 0) & (batch.stack_size > 0)).sum())
        exhausted = stacks.stop == STOPS.index(Stop.DUMP_EXHAUSTED)
        short = batch.stack_size < np.minimum(requests.take(batch.writer), LARGEST_DUMP - _REST_OF_RECORD)
        found.short_dumps += int((exhausted & short).sum())
        _count(found.exhausted, exhausted & ~short, batch.tid, batch.stack_end, stacks.sp // SP_GRAIN)
        _count(
            found.tops, stacks.stop == STOPS.index(Stop.COMPLETE), batch.tid, batch.stack_end, stacks.last_sp
        )

    names.update()
    sites = names.sites
    files = {
        module: File(module.path, module.build_id, module.kind, sbcl.is_lisp(module))
        for module in sites.modules
    }
    files[UNKNOWN_IN_KERNEL] = UNMAPPED  # No kallsyms would name it.
    for (stop, site), count in endings.items():
        (module, offset), symbol = sites[site], names.symbols[names.symbol[site]]
        place = f"offset {offset:#x}" if module.kind is Kind.USER else f"{offset:#x}"
        function = symbol.name if symbol else place * (site > SOMEWHERE_IN_KERNEL)
        is_appended = bool(module.kind is Kind.USER and module.elf and module.elf.is_appended(offset))
        found.endings[STOPS[stop], files[module]._replace(is_appended=is_appended), function] += count
    counted = frames.shape[1]
    frames[0] *= names.symbol[:counted] == 0
    is_builtin = np.array([bool(symbol and symbol.name.startswith(V8_BUILTIN)) for symbol in names.symbols])
    frames[1] *= ~is_builtin.take(names.symbol[:counted])
    totals = (np.bincount(sites.module[:counted], row).astype(np.int64).tolist() for row in frames)
    for file, unnamed, tableless in zip(files.values(), *totals, strict=False):
        if unnamed:
            found.unnamed[file] += unnamed
        if tableless and file.kind is Kind.USER:
            found.tableless[file] += tableless
    for module, file in files.items():
        found.add_attempts(file, module.attempts)
    return found


def _count(counter: Counter[tuple[int, ...]], chosen: Flags, *columns: Ints) -> None:
    counter.update(zip(*(column[chosen].tolist() for column in columns), strict=True))
