"""What would mend each kind of unfinished stack. Where nothing would, it says so or says nothing."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.backends.base import STACK_REACH
from pyunwind.binary.module import Kind
from pyunwind.doctor.findings import LARGEST_DUMP, SP_GRAIN
from pyunwind.rule import NOT_FOUND, Stop
from pyunwind.walk.sites import UNKNOWN

if TYPE_CHECKING:
    from pyunwind.binary.module import Attempt
    from pyunwind.doctor.findings import File, Findings

_PAGE = 4096
_OUTERMOST_FRAME = 512
"""Room for what the last step reads above the outermost sp."""

_FRAME_POINTERS = "Build with -fno-omit-frame-pointer and record with --call-graph fp."
_IMPRECISE = "Record an event that is not precise: -e cycles, where perf's default is cycles:P."
_FOR_REASON = {
    Stop.DEPTH_LIMIT: "Raise --max-stack, or leave it out.",
    Stop.RECORDED: "These samples have no stack dump, so nothing tells whether their chains are whole. "
    "With --call-graph dwarf, perf records one.",
    Stop.JOINED: "These outran their dumps, and their outer frames are inferred from other samples.",
    Stop.RETURN_ADDRESS_POPPED: "A precise sample of a return has the registers from after it, when the "
    f"return address is below sp and not in the dump. {_IMPRECISE}",
    Stop.REGISTERS_SKIDDED: "These precise samples have registers from some instructions later, as AMD's "
    f"always do, and no caller could be confirmed. {_IMPRECISE}",
    Stop.STACK_SWITCH: "The program changed to another stack here, and perf copies only the one in use.",
    Stop.SIGNAL_STACK: "A signal handler ran on an alternate stack, and perf copies only that one. To see "
    "the rest, install the handler without SA_ONSTACK.",
    Stop.RETURN_PROBE: "A return probe (uretprobe) replaced the return address, and only the kernel knew "
    "the true one. Record while no such probe is attached.",
    Stop.HANDLER_INSTALL: "The exception unwinder was overwriting its own return address with a handler's. "
    "No way of recording avoids that; count this time to the throws.",
    Stop.UNSUPPORTED_ARCHITECTURE: "pyunwind cannot unwind this architecture or ABI. Where the kernel "
    "can, record with --call-graph fp: those chains are read for any architecture.",
    Stop.VECTOR_LENGTH_UNKNOWN: "These frames hold scalable vectors, whose length was not recorded. Give it "
    "as --vector-length BITS (for SVE, 8 times the recording machine's "
    "/proc/sys/abi/sve_default_vector_length), or add vg to perf record's --user-regs.",
    Stop.PERF_TOO_NARROW: "A 32-bit perf recorded a 64-bit process, and so left out its pc and sp. Record "
    "with a 64-bit perf.",
    Stop.MAPPING_LOST: "perf lost records, and this address held several files. Raise perf record's -m, or "
    "lower its -F.",
}


class DumpSize(NamedTuple):
    """A size to try, and the share of the exhausted stacks that it would finish, where these are known."""

    size: int | None = None
    finished: float | None = None


def dump_size_needed(found: Findings, request: int) -> DumpSize:
    """A stack reaches up to where its thread's complete stacks end, or at most to the end of [stack]."""
    if not found.exhausted or request >= LARGEST_DUMP:
        return DumpSize()
    tops: dict[tuple[int, ...], int] = {}
    for *thread, top in sorted(found.tops):
        tops[tuple(thread)] = top + _OUTERMOST_FRAME
    needs: Counter[int] = Counter()
    for (tid, stack_end, grain), count in found.exhausted.items():
        depths = (top - grain * SP_GRAIN for top in (tops.get((tid, stack_end), 0), stack_end))
        if need := next((depth for depth in depths if request < depth < STACK_REACH), None):
            needs[need] += count
    if 2 * needs.total() < found.exhausted.total():
        return DumpSize(min(4 * request, LARGEST_DUMP))
    size = min(-(-max(needs) // _PAGE) * _PAGE, LARGEST_DUMP)
    finished = sum(count for need, count in needs.items() if need <= size)
    return DumpSize(size, finished / found.exhausted.total())


def for_reason(stop: Stop, found: Findings, request: int, needed: DumpSize) -> list[str]:
    if stop is Stop.DUMP_EXHAUSTED:
        return _for_exhausted(found, request, needed)
    if stop is not Stop.NO_USER_REGISTERS:
        return [_FOR_REASON[stop]] if stop in _FOR_REASON else []
    advice = []
    if kernel_threads := found.stops[stop] - found.too_few_registers:
        some = "These" if kernel_threads == found.stops[stop] else f"{kernel_threads} of these"
        advice.append(f"{some} are kernel threads or exiting processes, which have no user stack.")
    if found.too_few_registers:
        advice.append("The recorded registers lack the pc or sp. Record without --user-regs.")
    return advice


def _for_exhausted(found: Findings, request: int, needed: DumpSize) -> list[str]:
    advice = []
    if found.exhausted:
        advice.append(f"These stacks are deeper than the {request} bytes that perf copied of each.")
        if needed.size is None or needed.finished == 0:
            advice.append(f"perf copies at most {LARGEST_DUMP} bytes. {_FRAME_POINTERS}")
        elif needed.finished:
            effect = f"that should finish {needed.finished:.0%} of them"
            advice.append(f"Record with --call-graph dwarf,{needed.size}: {effect}.")
        else:
            advice.append(
                f"Record with --call-graph dwarf,{needed.size}: a guess, as their depth is not known."
            )
    if found.short_dumps:
        advice.append(
            f"In {found.short_dumps} of them the kernel copied less than perf asked for, because a stack "
            "page was not in memory. A larger dump would not help those."
        )
    return advice


def for_file(stop: Stop, file: File, attempts: list[Attempt], commonest_function: str = "") -> str | None:
    """Return what to do about a file in which stacks end for this reason, if the file is at fault."""
    if stop is Stop.STACK_SWITCH and commonest_function.startswith("runtime."):
        return "Go keeps frame pointers, which lead across most of its switches: record with --call-graph fp."
    if stop not in (Stop.NO_UNWIND_INFO, Stop.BAD_UNWIND_INFO, *NOT_FOUND):
        return None
    if file.path == UNKNOWN.path:
        return "No recorded mapping holds this code: it ran during an exec, or its mmap record was lost."
    if file.kind is Kind.JIT:
        return (
            "This is generated code. Have the runtime write a jitdump with unwind tables, or keep frame "
            "pointers and write a perf-PID.map. With the map alone, a sample taken while a frame is set up "
            "or torn down may still end here."
        )
    if stop in NOT_FOUND:
        return _for_absent(stop, file, attempts)
    if _is_kernels(file):
        return "This code is the kernel's, and its unwind table does not lead on from here."
    if stop is Stop.NO_UNWIND_INFO:
        return (
            "No unwind table covers this code. If it is yours, rebuild it with -funwind-tables "
            "-fasynchronous-unwind-tables (assembly needs .cfi directives). Else the debug file of the "
            f"binary {_wanted(file)} may have one."
        )
    return (
        "Its unwind table leads to no believable caller here. It may be damaged or wrong, or read memory "
        "that perf does not copy: below sp, or on another stack."
    )


def _for_absent(stop: Stop, file: File, attempts: list[Attempt]) -> str:
    if any("may have changed" in attempt.outcome for attempt in attempts):
        changed = "The file found may have changed since it ran; if you know better, add --trust-changed. "
    else:
        changed = "The file found is not the one that ran. " * (stop is Stop.BINARY_CHANGED)
    return (
        f"{changed}Fetch the file {_wanted(file)} and point to it with --symfs or --binaries. "
        "After `perf record --buildid-all`, the recording machine's ~/.debug has them for --buildid-dir."
    )


def for_tableless(file: File) -> str | None:
    return None if _is_kernels(file) else for_file(Stop.NO_UNWIND_INFO, file, [])


def for_unnamed(file: File) -> str | None:
    if file.kind is Kind.KERNEL:
        return "Copy the recorded kernel's /proc/kallsyms, as root, and give it as --kallsyms."
    if file.kind is Kind.JIT:
        return "Have the runtime write a jitdump, or a perf-PID.map that stays in /tmp or in the symfs's tmp."
    if _is_kernels(file):
        return None
    return f"Supply the unstripped binary {_wanted(file)}, or its debug file, with --binaries or debuginfod."


def _is_kernels(file: File) -> bool:
    """Such as [vdso], which nobody can rebuild or fetch a debug file for."""
    return file.path.startswith("[")


def _wanted(file: File) -> str:
    return f"with build id {file.build_id}" if file.build_id else "that ran"
