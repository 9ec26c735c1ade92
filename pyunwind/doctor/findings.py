"""Working out why stacks are unfinished, which files are responsible, and what would help."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pyunwind.backends.base import STACK_REACH
from pyunwind.binary.finding.host import Origin
from pyunwind.binary.finding.search import USED
from pyunwind.binary.module import Attempt, Kind
from pyunwind.rule import NOT_FOUND, NOTEWORTHY_SHARE, STOPS, UNFINISHED, Method, Stop
from pyunwind.walk.node import HOWS, NOWHERE
from pyunwind.walk.sites import UNKNOWN

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.engine.naming import Names
    from pyunwind.perfdata.batch import Batch
    from pyunwind.perfdata.header import Header
    from pyunwind.perfdata.reader import PerfData
    from pyunwind.walk.stacks import Stacks

LARGEST_DUMP = 65528
FUNCTIONS_PER_FILE = 3
_READ_FROM_CODE = (Method.FRAME_RECORD, Method.LINK_REGISTER, Method.INSTRUCTIONS)
FEWEST_NOTEWORTHY = 10
_GRAIN_BITS = 8
_OUTERMOST_FRAME = 512
"""Room for what the last step reads above the outermost sp."""


class File(NamedTuple):
    path: str
    build_id: str
    kind: Kind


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

    def add_attempts(self, file: File, attempts: list[Attempt]) -> None:
        """Keep the search that failed, or else the longest. The vdsos of two word sizes are one `File`."""

        def weight(search: list[Attempt]) -> tuple[bool, int]:
            return all(attempt.outcome != USED for attempt in search), len(search)

        if attempts:
            self.attempts[file] = max(attempts, self.attempts.get(file, attempts), key=weight)


def examine(unwound: Iterable[tuple[Batch, Stacks]], names: Names, header: Header) -> Findings:
    """Count what `account` needs, in one pass."""
    found = Findings()
    requests = np.array([event.stack_request for event in header.events])
    unfinished = np.array([stop in UNFINISHED for stop in STOPS])
    endings: Counter[tuple[int, ...]] = Counter()
    by_reading = np.array([method in _READ_FROM_CODE for method, _ in HOWS])
    frames = np.zeros((2, 0), np.int64)
    for batch, stacks in unwound:
        found.stops.update(dict(zip(STOPS, np.bincount(stacks.stop).tolist(), strict=False)))
        size = len(names.sites)
        frames = np.hstack([frames, np.zeros((2, size - frames.shape[1]), np.int64)])
        frames[0] += np.bincount(stacks.sites, minlength=size)
        frames[1] += np.bincount(stacks.sites[:-1][by_reading.take(stacks.hows[1:])], minlength=size)
        _count(endings, unfinished.take(stacks.stop), stacks.stop, stacks.sites.take(stacks.bounds[1:] - 1))
        exhausted = stacks.stop == STOPS.index(Stop.DUMP_EXHAUSTED)
        # The largest dumps are trimmed by what else the 64 KiB record holds.
        short = batch.stack_size < np.minimum(requests.take(batch.writer), LARGEST_DUMP - 4096)
        found.short_dumps += int((exhausted & short).sum())
        _count(found.exhausted, exhausted & ~short, batch.tid, batch.stack_end, stacks.sp >> _GRAIN_BITS)
        _count(
            found.tops, stacks.stop == STOPS.index(Stop.COMPLETE), batch.tid, batch.stack_end, stacks.last_sp
        )

    names.update()
    sites = names.sites
    files = {module: File(module.path, module.build_id, module.kind) for module in sites.modules}
    for (stop, site), count in endings.items():
        (module, offset), symbol = sites[site], names.symbols[names.symbol[site]]
        function = symbol.name if symbol else f"offset {offset:#x}" * (site != NOWHERE)
        found.endings[STOPS[stop], files[module], function] += count
    counted = frames.shape[1]
    frames[0] *= names.symbol[:counted] == 0
    totals = (np.bincount(sites.module[:counted], row).astype(np.int64).tolist() for row in frames)
    for file, unnamed, tableless in zip(files.values(), *totals, strict=False):
        if unnamed:
            found.unnamed[file] += unnamed
        if tableless and file.kind is Kind.USER:
            found.tableless[file] += tableless
    for module, file in files.items():
        found.add_attempts(file, module.attempts)
    return found


def _count(counter: Counter[tuple[int, ...]], chosen: Ints, *columns: Ints) -> None:
    counter.update(zip(*(column[chosen].tolist() for column in columns), strict=True))


def account(parts: list[Findings], data: PerfData) -> dict[str, Any]:
    """Put the findings together, as plain data."""
    found = Findings()
    for part in parts:
        for name in ("stops", "endings", "unnamed", "tableless", "exhausted", "tops", "short_dumps"):
            setattr(found, name, getattr(found, name) + getattr(part, name))
        for file, attempts in part.attempts.items():
            found.add_attempts(file, attempts)
    total = found.stops.total()
    request = max(event.stack_request for event in data.header.events)
    dump_size, finished = _dump_size_needed(found, request)
    absent = {file for stop, file, _ in found.endings if stop in NOT_FOUND}
    advice = {stop: _general_advice(stop, found, request, dump_size, finished) for stop in found.stops}
    if data.header.hostname not in ("", Origin.here().hostname):
        for stop in advice.keys() & NOT_FOUND:
            advice[stop].append("The recording is another machine's: --symfs must be a copy of its files.")
    return {
        "recording": data.name,
        "machine": data.header.machine,
        "samples": total,
        "lost": data.lost,
        "dump_size": request,
        "suggested_dump_size": dump_size,
        "stops": [
            {
                "reason": str(stop),
                "stacks": count,
                "share": count / total,
                "advice": advice[stop],
                "files": _files_responsible(stop, found),
            }
            for stop, count in _ranked(found.stops)
        ],
        "without_tables": [
            _describe(file, found) | {"frames": count, "advice": _file_advice(Stop.NO_UNWIND_INFO, file)}
            for file, count in _ranked(found.tableless)
            if count > max(NOTEWORTHY_SHARE * total, FEWEST_NOTEWORTHY)
        ],
        "unnamed": [
            _describe(file, found) | {"frames": count, "advice": _naming_advice(file)}
            for file, count in _ranked(found.unnamed)
            if file not in absent
        ],
    }


def _ranked(counter: Counter[Any]) -> list[tuple[Any, int]]:
    """Unlike `most_common`, this does not depend on the order in which things were counted."""
    return sorted(counter.items(), key=lambda item: (-item[1], item[0]))


def _dump_size_needed(found: Findings, request: int) -> tuple[int | None, float | None]:
    """Return a dump size to try, and the share of the exhausted stacks that it would finish, if known.

    A stack reaches up to where its thread's complete stacks end, or at most to the end of [stack].
    """
    tops: dict[tuple[int, ...], int] = {}
    for *thread, top in sorted(found.tops):
        tops[tuple(thread)] = top + _OUTERMOST_FRAME
    needs: Counter[int] = Counter()
    for (tid, stack_end, grain), count in found.exhausted.items():
        depths = (top - (grain << _GRAIN_BITS) for top in (tops.get((tid, stack_end), 0), stack_end))
        if need := next((depth for depth in depths if request < depth < STACK_REACH), None):
            needs[need] += count
    if not found.exhausted or request >= LARGEST_DUMP:
        return None, None
    if 2 * needs.total() < found.exhausted.total():
        return min(4 * request, LARGEST_DUMP), None
    size = min(-(-max(needs) // 4096) * 4096, LARGEST_DUMP)
    return size, sum(count for need, count in needs.items() if need <= size) / found.exhausted.total()


def _general_advice(
    stop: Stop, found: Findings, request: int, dump_size: int | None, finished: float | None
) -> list[str]:
    if stop is not Stop.DUMP_EXHAUSTED:
        return [_ADVICE[stop]] if stop in _ADVICE else []
    advice = []
    if found.exhausted:
        advice.append(f"These stacks are deeper than the {request} bytes that perf copied of each.")
        if dump_size is None or finished == 0:
            advice.append(
                f"perf copies at most {LARGEST_DUMP} bytes. Build with -fno-omit-frame-pointer and record "
                "with --call-graph fp."
            )
        else:
            effect = (
                f"that should finish {finished:.0%} of them"
                if finished
                else "a guess, as their depth is not known"
            )
            advice.append(f"Record with --call-graph dwarf,{dump_size}: {effect}.")
    if found.short_dumps:
        advice.append(
            f"In {found.short_dumps} of them the kernel copied less than perf asked for, because a stack "
            "page was not in memory or a signal stack ended. A larger dump would not help those."
        )
    return advice


_ADVICE = {
    Stop.DEPTH_LIMIT: "Raise --max-stack, or leave it out.",
    Stop.NO_USER_REGISTERS: "These are kernel threads or exiting processes, which have no user stack.",
    Stop.RECORDED: "These samples have no stack dump. If inject removed it, ask about the original; "
    "else record with --call-graph dwarf.",
}


def _files_responsible(stop: Stop, found: Findings) -> list[dict[str, Any]]:
    functions: dict[File, Counter[str]] = {}
    for (reason, file, function), count in found.endings.items():
        if reason is stop:
            functions.setdefault(file, Counter())[function] = count
    return [
        _describe(file, found)
        | {
            "stacks": count,
            "functions": [name for name, _ in _ranked(functions[file])[:FUNCTIONS_PER_FILE] if name],
            "advice": _file_advice(stop, file, _ranked(functions[file])[0][0]),
        }
        for file, count in _ranked(Counter({file: own.total() for file, own in functions.items()}))
    ]


def _describe(file: File, found: Findings) -> dict[str, Any]:
    looked_for = [attempt._asdict() for attempt in found.attempts.get(file, ())]
    return {"path": file.path, "build_id": file.build_id or None, "looked_for": looked_for}


def _wanted(file: File) -> str:
    return f"with build id {file.build_id}" if file.build_id else "that ran"


def _file_advice(stop: Stop, file: File, commonest_function: str = "") -> str | None:
    if stop in (Stop.DUMP_EXHAUSTED, Stop.DEPTH_LIMIT):
        return None
    if file.path == UNKNOWN.path:
        return "No recorded mapping holds this code: it ran during an exec, or its mmap record was lost."
    if file.kind is Kind.JIT:
        return (
            "This is generated code. Have the runtime keep frame pointers and write a perf-PID.map. Even "
            "then, a sample taken while a frame is set up or torn down may end here."
        )
    if commonest_function.startswith("runtime."):
        return "Go's runtime changed stacks here, and perf copies only the one in use."
    if stop is Stop.NO_UNWIND_INFO:
        return (
            "No unwind table covers this code. If it is yours, rebuild it with -funwind-tables "
            "-fasynchronous-unwind-tables (assembly needs .cfi directives). Else the debug file of the "
            f"binary {_wanted(file)} may have one."
        )
    if stop is Stop.BAD_UNWIND_INFO:
        return (
            "Its unwind table is damaged or wrong here, or reads memory below sp, which perf does not copy."
        )
    changed = "The file found is not the one that ran. " * (stop is Stop.BINARY_CHANGED)
    return (
        f"{changed}Fetch the file {_wanted(file)} and point to it with --symfs or --binaries. "
        "After `perf record --buildid-all`, the recording machine's ~/.debug has them for --buildid-dir."
    )


def _naming_advice(file: File) -> str | None:
    if file.kind is Kind.KERNEL:
        return "Copy the recorded kernel's /proc/kallsyms, as root, and give it as --kallsyms."
    if file.kind is Kind.JIT:
        return "Have the runtime write a perf-PID.map, and keep it in /tmp or in the symfs's tmp."
    if file.path.startswith("["):
        return None
    return f"Supply the unstripped binary {_wanted(file)}, or its debug file, with --binaries or debuginfod."
