"""What would mend each kind of unfinished stack. Where nothing would, it says so or says nothing."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

from pyunwind.backends.base import STACK_REACH
from pyunwind.binary.finding.search import ON_TRUST, USED
from pyunwind.binary.jit.hotspot_map import KEEP_METHODS, LACKS_FREED
from pyunwind.binary.module import Kind
from pyunwind.doctor.findings import SP_GRAIN, UNMAPPED, V8_BUILTIN
from pyunwind.perfdata.constants import LARGEST_DUMP
from pyunwind.rule import NOT_FOUND, NOTEWORTHY_SHARE, Stop
from pyunwind.walk.endings import JITDUMP_SUFFIX, lacks_jitdump
from pyunwind.walk.runtimes import erlang

if TYPE_CHECKING:
    from pyunwind.binary.module import Attempt
    from pyunwind.doctor.findings import File, Findings

_PAGE = 4096
_OUTERMOST_FRAME = 512
"""Room for what the last step reads above the outermost sp."""

_IMPRECISE = "Record an event that is not precise: -e cycles, where perf's default is cycles:P."
_UNFLUSHED = (
    "A runtime that still runs, is killed or leaves by _exit has not written its newest functions to its "
    "jitdump. A map is written line by line (node --perf-basic-prof, python -X perf)."
)
_FOR_REASON = {
    Stop.DEPTH_LIMIT: "Raise --max-stack, or leave it out.",
    Stop.RECORDED: "These samples have no stack dump, so nothing tells whether their chains are whole. "
    "With --call-graph dwarf, perf records one.",
    Stop.JOINED: "These outran their dumps, and their outer frames are inferred from other samples.",
    Stop.RETURN_ADDRESS_POPPED: "A precise sample of a return has the registers from after it, when the "
    f"return address is below sp and not in the dump. {_IMPRECISE}",
    Stop.REGISTERS_SKIDDED: "These precise samples have registers from some instructions later, as AMD's "
    f"always do, and no caller could be confirmed. {_IMPRECISE}",
    Stop.STACK_SWITCH: "The program changes to another stack or context here, and perf copies only the "
    "stack in use.",
    Stop.SIGNAL_STACK: "A signal handler ran on an alternate stack, and perf copies only that one. If the "
    "handler is yours, install it without SA_ONSTACK to see the rest.",
    Stop.RETURN_PROBE: "A return probe (uretprobe) replaced the return address, and only the kernel knew "
    "the true one. Record while no such probe is attached.",
    Stop.HANDLER_INSTALL: "The exception unwinder was overwriting its own return address with a handler's. "
    "No way of recording avoids that; count this time to the throws.",
    Stop.RED_ZONE: "This function keeps its caller's sp below its own, as OpenSSL's SHA-2 for AVX2 does. "
    "perf copies only from sp up, so no dump is large enough.",
    Stop.UNSUPPORTED_ARCHITECTURE: "pyunwind cannot unwind this architecture or ABI. Where the kernel "
    "can, record with --call-graph fp: those chains are read for any architecture.",
    Stop.VECTOR_LENGTH_UNKNOWN: "These frames hold scalable vectors, whose length was not recorded. Give it "
    "as --vector-length BITS (for SVE, 8 times the recording machine's "
    "/proc/sys/abi/sve_default_vector_length, unless the program changes it), or add vg to perf record's "
    "--user-regs.",
    Stop.PERF_TOO_NARROW: "A 32-bit perf recorded a 64-bit process, and so left out its pc and sp. Record "
    "with a 64-bit perf.",
    Stop.MAPPING_LOST: "perf lost records, and this address held several files. Raise perf record's -m, or "
    "lower its -F.",
    Stop.JITDUMP_UNREAD: "The runtime wrote a jitdump, which describes its generated code. Give the folder "
    f"that holds it as --binaries, or record with `pyunwind record`, which saves it. {_UNFLUSHED}",
}
_FOR_SIMPLEPERF = {
    Stop.RECORDED: "simpleperf unwound these on the device, and did not note why each ended. With "
    "--no-unwind it keeps the stack dumps.",
    **dict.fromkeys(
        NOT_FOUND,
        "Fetch the device's files with simpleperf's binary_cache_builder.py, and pass --symfs binary_cache "
        "(an APK or unstripped libraries with --binaries).",
    ),
}
_AFTER_LOSS = (
    "perf lost records, and with them perhaps the mappings of code that these stacks lead into. Raise perf "
    "record's -m, or lower its -F."
)
_WRITE_JITDUMP = "Have the runtime write a jitdump (node --perf-prof, python -X perf_jit)"


class DumpSize(NamedTuple):
    """A size to try, and the share of the exhausted stacks that fit in it, where these are known."""

    size: int | None = None
    finished: float | None = None


class Circumstances(NamedTuple):
    """How a recording was made."""

    request: int
    """The size of the dumps that perf asked for."""
    needed: DumpSize = DumpSize()
    has_lost_records: bool = False
    is_unwound: bool = False
    """Its dumps are gone, as in what `record` and `inject` write."""
    is_foreign: bool = False
    by_simpleperf: bool = False
    by_record: bool = False


def dump_size_needed(found: Findings, request: int) -> DumpSize:
    """A stack reaches up to where its thread's complete stacks end, or at most to the end of [stack].

    Goroutines and fibers move between threads, so any of the process's that ends nearby comes first.
    """
    if not found.exhausted or request >= LARGEST_DUMP:
        return DumpSize()
    by_thread: dict[tuple[int, ...], int] = {}
    by_process: dict[int, list[int]] = {}
    for tid, stack_end, top in sorted(found.tops, key=itemgetter(-1)):
        by_thread[tid, stack_end] = top + _OUTERMOST_FRAME
        by_process.setdefault(stack_end, []).append(top + _OUTERMOST_FRAME)
    needs: Counter[int] = Counter()
    for (tid, stack_end, grain), count in found.exhausted.items():
        sp, tops = grain * SP_GRAIN, by_process.get(stack_end, [])
        above = bisect_right(tops, sp + request)
        near = [top for top in tops[above : above + 1] if top - sp < LARGEST_DUMP]
        depths = (top - sp for top in (*near, by_thread.get((tid, stack_end), 0), stack_end))
        if need := next((depth for depth in depths if request < depth < STACK_REACH), None):
            needs[need] += count
    if 2 * needs.total() < found.exhausted.total():
        return DumpSize(min(4 * request, LARGEST_DUMP))
    size = min(-(-max(needs) // _PAGE) * _PAGE, LARGEST_DUMP)
    finished = sum(count for need, count in needs.items() if need <= size)
    return DumpSize(size, finished / found.exhausted.total())


def for_reason(stop: Stop, found: Findings, made: Circumstances) -> list[str]:
    if stop is Stop.DUMP_EXHAUSTED:
        return _for_exhausted(found, made)
    if stop is Stop.NO_USER_REGISTERS:
        return _for_no_registers(found)
    if made.by_simpleperf and stop in _FOR_SIMPLEPERF:
        return [_FOR_SIMPLEPERF[stop]]
    if stop in NOT_FOUND and made.is_foreign:
        return ["The recording is another machine's: --symfs must be a copy of its files."]
    is_unmapped = (Stop.NO_UNWIND_INFO, UNMAPPED, "") in found.endings
    if made.has_lost_records and (
        stop is Stop.BAD_UNWIND_INFO or (stop is Stop.NO_UNWIND_INFO and is_unmapped)
    ):
        return [_AFTER_LOSS]
    return [_FOR_REASON[stop]] if stop in _FOR_REASON else []


def _for_no_registers(found: Findings) -> list[str]:
    advice = []
    if kernel_threads := found.stops[Stop.NO_USER_REGISTERS] - found.too_few_registers:
        some = f"{kernel_threads} of these" if found.too_few_registers else "These"
        advice.append(f"{some} are kernel threads, or processes in exec or exit, which have no user stack.")
    if found.too_few_registers:
        advice.append("The recorded registers lack the pc or sp. Record without --user-regs.")
    return advice


def _for_exhausted(found: Findings, made: Circumstances) -> list[str]:
    advice, (size, fitting) = [], made.needed
    if found.exhausted:
        advice.append(f"These stacks are deeper than the {made.request} bytes that perf copied of each.")
        if size:
            advice.append(
                "Record with `pyunwind record`, which takes the largest dumps and stores none of them, or "
                f"give perf --call-graph dwarf,{size}. {_fit(fitting)}."
            )
        if size in (None, LARGEST_DUMP) and (fitting or 0) < 1 - NOTEWORTHY_SHARE:
            join = "`pyunwind record --join-stacks`" if made.is_unwound else "--join-stacks"
            advice.append(
                f"perf copies at most {LARGEST_DUMP} bytes. For deeper stacks, build with "
                "-fno-omit-frame-pointer and record with --call-graph fp."
            )
            if not found.stops[Stop.JOINED]:
                advice.append(f"Or try {join}, which infers the rest where other samples show it.")
    if found.short_dumps:
        advice.append(
            f"In {found.short_dumps} of them the kernel copied less than perf asked for, because a stack "
            "page was not in memory. A larger dump would not help those."
            + (" `pyunwind record` brings such pages in." if not made.by_record else "")
        )
    return advice


def _fit(share: float | None) -> str:
    if not share:
        return "Their depth is not known" if share is None else "But they seem to be deeper still"
    return f"That is deep enough for {'all' if share == 1 else f'about {min(share, 0.99):.0%}'} of them"


def for_file(stop: Stop, file: File, attempts: list[Attempt], commonest_function: str = "") -> str | None:
    """Return what to do about a file in which stacks end for this reason, if the file is at fault."""
    if stop is Stop.STACK_SWITCH and commonest_function.startswith("runtime."):
        return "Go keeps frame pointers, which lead across most of its switches: record with --call-graph fp."
    if stop is Stop.STACK_SWITCH and erlang.is_fragment(commonest_function):
        return "With +JPperf true on x86-64, Erlang keeps frame pointers: record with --call-graph fp."
    if stop not in (Stop.NO_UNWIND_INFO, Stop.BAD_UNWIND_INFO, *NOT_FOUND):
        return None
    if file == UNMAPPED:
        return "No recorded mapping holds this code."
    if file.is_lisp:
        return "SBCL's code has no unwind tables, but keeps frame pointers: record with --call-graph fp."
    if file.is_appended:
        return (
            "This code was appended to the program, and its build id does not vouch for it. Keep it in a "
            "file of its own, as `dart compile aot-snapshot` does."
        )
    if file.kind is Kind.JIT:
        return _for_generated(attempts)
    if stop in NOT_FOUND:
        return _for_absent(stop, file, attempts)
    if _is_kernels(file):
        return "This code is the kernel's, and its unwind table does not lead on from here."
    if commonest_function.startswith(V8_BUILTIN):
        return "No build has tables for V8's builtins, and some cannot be left while they move their frames."
    if stop is Stop.NO_UNWIND_INFO:
        return f"No unwind table covers this code. {_supply_table(file)}"
    return (
        "Its unwind table leads to no believable caller here. It may be damaged or wrong, or lead to "
        "another stack, which perf does not copy."
    )


def _for_generated(attempts: list[Attempt]) -> str:
    if (listing := _listing(attempts)) is None:
        return (
            f"This is generated code, and nothing lists it. {_WRITE_JITDUMP}, or keep frame pointers and "
            "write a perf-PID.map (node --perf-basic-prof, python -X perf, java -XX:+PreserveFramePointer "
            "-XX:-MethodFlushing -Xnoclassgc -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit, "
            "DOTNET_PerfMapEnabled=2 with DOTNET_PerfMapStubGranularity=2)."
        )
    if listing.endswith(JITDUMP_SUFFIX):
        return (
            "The jitdump does not list this code, or has no table for it and its bytes show no caller. "
            + _UNFLUSHED
        )
    return (
        "The runtime's map lacks this code, or its frame could not be followed: a map has no tables and no "
        f"code bytes. {_WRITE_JITDUMP}, if it can, and keep frame pointers."
    )


def _listing(attempts: list[Attempt]) -> str | None:
    """Return the path of the jitdump or map from which generated code is known."""
    return next((attempt.path for attempt in reversed(attempts) if attempt.outcome == USED), None)


def _for_absent(stop: Stop, file: File, attempts: list[Attempt]) -> str:
    if file.path == "[vdso]" and not file.build_id:
        return "Give the kernel build's vdso with --binaries; that of a 32-bit process is vdso32."
    if any(ON_TRUST in attempt.outcome for attempt in attempts):
        changed = "The file found may have changed since it ran; if you know better, add --trust-changed. "
    else:
        changed = "The file found is not the one that ran. " * (stop is Stop.BINARY_CHANGED)
    return (
        f"{changed}Fetch the file {_wanted(file)} and point to it with --symfs or --binaries. "
        "After `perf record --buildid-all`, the recording machine's ~/.debug has them for --buildid-dir."
    )


def for_tableless(file: File) -> str | None:
    cause = "This code has no unwind table, or one that leads to no caller."
    return None if _is_kernels(file) else f"{cause} {_supply_table(file)}"


def _supply_table(file: File) -> str:
    return (
        "If it is yours, rebuild it with -funwind-tables -fasynchronous-unwind-tables (assembly needs .cfi "
        f"directives). Else the debug file of the binary {_wanted(file)} may have one."
    )


def for_unnamed(file: File, attempts: list[Attempt]) -> str | None:
    if file.kind is Kind.KERNEL:
        return "Copy the recorded kernel's /proc/kallsyms, as root, and give it as --kallsyms."
    if file.kind is Kind.JIT:
        return _for_unnamed_generated(attempts)
    if file.is_lisp:
        return "Have SBCL list its functions: (require :sb-perf), then (sb-perf:write-perfmap)."
    if _is_kernels(file):
        return None
    return f"Supply the unstripped binary {_wanted(file)}, or its debug file, with --binaries or debuginfod."


def _for_unnamed_generated(attempts: list[Attempt]) -> str:
    if lacks_jitdump(attempts):
        return _FOR_REASON[Stop.JITDUMP_UNREAD]
    if (listing := _listing(attempts)) is None:
        return f"{_WRITE_JITDUMP}, or a perf-PID.map that stays in /tmp or in the symfs's tmp."
    if listing.endswith(JITDUMP_SUFFIX):
        return f"The jitdump does not list this code. {_UNFLUSHED}"
    if any(attempt.outcome == LACKS_FREED for attempt in attempts):
        return f"The map {LACKS_FREED}. {KEEP_METHODS}"
    return (
        "The runtime's map lacks these addresses, or gives them to several functions without saying when. "
        f"{_WRITE_JITDUMP}, which has times, or record with `pyunwind record`, which notes them."
    )


def _is_kernels(file: File) -> bool:
    """Such as [vdso], which nobody can rebuild or fetch a debug file for."""
    return file.path.startswith("[")


def _wanted(file: File) -> str:
    return f"with build id {file.build_id}" if file.build_id else "that ran"
