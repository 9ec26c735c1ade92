"""Findings and advice together, as the plain data of `doctor --json`."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from pyunwind.binary.finding.host import Origin
from pyunwind.doctor import advice
from pyunwind.doctor.findings import File, Findings, dump_sizes
from pyunwind.perfdata.stored import Legend
from pyunwind.rule import NOT_FOUND, NOTEWORTHY_SHARE, Stop

if TYPE_CHECKING:
    from pyunwind.perfdata.reader import PerfData

FUNCTIONS_PER_FILE = 3
FEWEST_NOTEWORTHY = 10
IN_ANY_FILE = frozenset({Stop.PERF_TOO_NARROW, Stop.RETURN_ADDRESS_POPPED, Stop.REGISTERS_SKIDDED})
"""The way of recording is at fault, wherever the sample fell."""


def account(parts: list[Findings], data: PerfData) -> dict[str, Any]:
    found = Findings.of_all(parts)
    total = found.stops.total()
    request = max(dump_sizes(data.header))
    needed = advice.dump_size_needed(found, request)
    absent = {file for stop, file, _ in found.endings if stop in NOT_FOUND}
    is_foreign = data.header.hostname not in ("", Origin.here().hostname)
    legend = Legend.of(data.header)
    made = advice.Circumstances(
        request,
        needed,
        has_lost_records=bool(data.lost),
        is_unwound=bool(legend),
        is_foreign=is_foreign,
        by_simpleperf=data.header.by_simpleperf,
        by_record=bool(legend and legend.saved),
    )
    return {
        "recording": data.name,
        "machine": data.header.machine,
        "samples": total,
        "lost": data.lost,
        "dump_size": request,
        "suggested_dump_size": needed.size,
        "stops": [
            {
                "reason": str(stop),
                "stacks": count,
                "share": count / total,
                "advice": advice.for_reason(stop, found, made),
                "files": [] if stop in IN_ANY_FILE else _files_responsible(stop, found),
            }
            for stop, count in _ranked(found.stops)
        ],
        "without_tables": [
            _describe(file, found) | {"frames": count, "advice": advice.for_tableless(file)}
            for file, count in _ranked(found.tableless)
            if count > max(NOTEWORTHY_SHARE * total, FEWEST_NOTEWORTHY)
        ],
        "unnamed": [
            _describe(file, found)
            | {"frames": count, "advice": advice.for_unnamed(file, found.attempts.get(file, []))}
            for file, count in _ranked(found.unnamed)
            if file not in absent
        ],
    }


def _ranked(counter: Counter[Any]) -> list[tuple[Any, int]]:
    """Unlike `most_common`, this does not depend on the order in which things were counted."""
    return sorted(counter.items(), key=lambda item: (-item[1], item[0]))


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
            "advice": advice.for_file(
                stop, file, found.attempts.get(file, []), _ranked(functions[file])[0][0]
            ),
        }
        for file, count in _ranked(Counter({file: own.total() for file, own in functions.items()}))
    ]


def _describe(file: File, found: Findings) -> dict[str, Any]:
    looked_for = [attempt._asdict() for attempt in found.attempts.get(file, ())]
    return {"path": file.path, "build_id": file.build_id or None, "looked_for": looked_for}
