"""Where stacks begin: the frames of processes, threads and fibers that have no caller.

Tables often fail to say so, and stripped C libraries have no names for these functions, so most are also
known by their code. Addresses are the file's own.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from pyunwind.arch.steps import CALL, COMPUTED, GO, LOAD, MOVE
from pyunwind.binary.elf.file import PT_INTERP
from pyunwind.walk.inference.system_calls import system_call_codes
from pyunwind.walk.inference.tableless import reader_of

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.arch.steps import Step
    from pyunwind.binary.elf.file import Elf
    from pyunwind.binary.module import Module
    from pyunwind.walk.inference.code import Code
    from pyunwind.walk.inference.frame_reader import FrameReader

STARTS = frozenset(
    {"_start", "_start_c", "_dl_start_user", "__libc_start_main", "__libc_start_main_impl", "__libc_init"}
    | {"libc_start_main_stage2", "__start_thread", "__start_context", "__startcontext"}
    | {"runtime.goexit", "runtime.rt0_go", "runtime.mstart", "runtime.mcall"}
)
"""Functions above which there is nothing of the program's."""
GO_START = "_rt0_"
"""Go's entry points have the names of the CPU and the system after this."""
LAUNCHERS = frozenset(
    {"clone", "__clone", "clone3", "__clone3", "__GI___clone", "__GI___clone3"}
    | {"makecontext", "__makecontext", "make_fcontext"}
)
"""These return like any function, but are callers only at the root of a new thread or fiber."""
AFTER_FIBER = frozenset({"setcontext", "__setcontext", "_exit", "_exit@plt"})
"""When a fiber's function returns, glibc goes on to the context in `uc_link`, and Boost ends the process."""

# In bytes, with room for every C library and CPU.
_CLONE_TO_CALL = 96
"""From the system call that makes a thread to the return address of the thread's function."""
_CALL_TO_EXIT = 20
"""From there to the end of the system call that ends the thread."""
_CLONE_TO_BRANCH = 12
"""From the first system call to the branch that parts the new thread from the old."""
_MASK_TO_CALL = 20
"""From the system call in musl's start of a thread to the return address of the thread's function."""
_STAGE2_REACH = 128
"""From musl's __libc_start_main to the function beside it that calls main."""
_START_THREAD_SIZE = 2048

# In instructions.
_FEW = 4
_TRAMPOLINE = 16
_STRAIGHT_STARTUP = 100
_STARTUP = 400

ET_EXEC = 2
_startups: WeakKeyDictionary[FrameReader, list[range]] = WeakKeyDictionary()


def is_outermost(arch: Arch, module: Module, address: int, exact: bool) -> bool:
    """Whether a process or thread starts here. `address` is a pc, if `exact`, or the last byte of a call."""
    reader = reader_of(arch, module)
    if reader is None:
        return False
    code = reader.code
    name = _name(code, address)
    if (
        name in STARTS
        or (name or "").startswith(GO_START)
        or any(address in part for part in _startup(reader))
    ):
        return True
    if exact:
        pc = (
            code.with_mode(address)
            if _has_system_call(code.arch, code.elf, address, _CLONE_TO_CALL)
            else None
        )
        call = None if pc is None else _next_call(code, pc, _TRAMPOLINE)
        return call is not None and _calls_thread_function(code, call)
    return name in LAUNCHERS or any(
        _calls_thread_function(code, call) or (name is None and _is_musl_start(code, call))
        for call in _calls_ending_at(code, address)
    )


def _startup(reader: FrameReader) -> list[range]:
    if reader not in _startups:
        _startups[reader] = _read_startup(reader)
    return _startups[reader]


def _read_startup(reader: FrameReader) -> list[range]:
    """Return the instructions that run straight from the file's entry point, with no frame to return to."""
    code, arch, elf = reader.code, reader.arch, reader.code.elf
    address, text = elf.entry, elf.section(".text")
    # A library has no entry point, but old linkers put the start of .text there.
    if text and text.address == address and elf.type != ET_EXEC and not elf.segment(PT_INTERP):
        return []
    if arch.descriptor_section and elf.section(arch.descriptor_section):
        address = code.decoder.number(address, arch.word_size)
    symbol = code.symbol(address)
    found = [range(symbol.start, symbol.end)] if symbol and address else []
    run: list[range] = []
    for _ in range(_STRAIGHT_STARTUP if address else 0):
        steps, start = code.decoder.decode(address), address & ~arch.mode_bits
        step = steps[0] if steps else None
        if step is None or step.flow not in (GO, CALL):
            # After a call that does not return, the next function may have been run into.
            return found + [*run, range(start, start + 1)] * (not reader.reaches_return(address))
        run.append(range(start, step.next & ~arch.mode_bits if step.flow == CALL else start + 1))
        if step.flow == CALL:
            found, run = found + run, []
            # Where a name tells the rest, the callees need not be read.
            is_named = _name(code, address) in STARTS and code.symbol(address) != symbol
            if is_named or not code.callees.may_return(step):
                break
        if code.in_plt(address := step.next):
            return found + run
    return found


def is_start_thread(arch: Arch, module: Module, address: int) -> bool:
    """Whether this is in the function by which glibc runs a thread's function.

    Only clone is above it. But it never returns, so without a table there may be no way to that frame.
    """
    reader = reader_of(arch, module)
    offset = module.offset_of("pthread_create") if reader else None
    if reader is None or offset is None:
        return False
    code = reader.code
    if name := _name(code, address):
        return name == "start_thread"
    calls = [call for call in _calls_ending_at(code, address) if call.callee is None]
    # The next thing that it does is to destroy the thread's C++ objects.
    callees = (step.callee for call in calls for _, step in islice(_onward(code, call.next), _TRAMPOLINE))
    if any(
        callee and _name(code, callee) in ("__call_tls_dtors", "__call_tls_dtors@plt") for callee in callees
    ):
        return True
    # Where that call goes through a register, as on MIPS, its place must do: just before pthread_create.
    end = code.elf.code_address(offset) or 0
    return 0 < end - address < _START_THREAD_SIZE and any(_never_returns(code, c.next, end) for c in calls)


def is_fiber_start(arch: Arch, module: Module, address: int) -> bool:
    """Whether this is a return address that makecontext or Boost planted, and no call pushed."""
    reader = reader_of(arch, module)
    if reader is None or (code := reader.code).call_before(address):
        return False
    steps = [step for _, step in islice(_onward(code, address), _TRAMPOLINE)]
    name = _name(code, address)
    if name in LAUNCHERS or any(_name(code, step.callee or step.next) in AFTER_FIBER for step in steps):
        return True
    # With no names, glibc's for x86-64 is known by its beginning: it sets sp, and loads `uc_link` from there.
    first = [effect for step in steps[:2] for effect in step.effects]
    is_set = len(first) == 2 and first[0][:2] == (MOVE, arch.sp) and first[0][2] != arch.sp
    return name is None and is_set and (first[1][0], *first[1][2:]) == (LOAD, arch.sp, 0)


def is_after_clone(arch: Arch, module: Module, pc: int) -> bool:
    """Whether two threads run on from here, of which the new one, whose result is 0, has no caller.

    A table describes the old one, and would lead the new one to its creator's callers.
    """
    is_near = module.elf and _has_system_call(arch, module.elf, pc, _CLONE_TO_BRANCH)
    reader = reader_of(arch, module) if is_near else None
    if reader is None or (start := (code := reader.code).with_mode(pc)) is None:
        return False
    steps = islice(_onward(code, start), 2 * _TRAMPOLINE)
    return any(step.flow == CALL and _calls_thread_function(code, step) for _, step in steps)


def _has_system_call(arch: Arch, elf: Elf, end: int, size: int) -> bool:
    """Whether there is one among the `size` bytes before `end`."""
    nearby = bytes(elf.read((end & ~arch.mode_bits) - size, size))
    return any(map(nearby.__contains__, system_call_codes(arch)))


def _calls_ending_at(code: Code, last_byte: int) -> list[Step]:
    calls = (code.call_before((last_byte + 1) | mode) for mode in {0, code.arch.mode_bits})
    return [call for call in calls if call]


def _name(code: Code, address: int) -> str | None:
    symbol = code.symbol(address)
    return symbol.name.removesuffix(".abi0") if symbol else None


def _onward(code: Code, start: int, *, into_calls: bool = False) -> Iterator[tuple[int, Step]]:
    """Yield the steps that can follow `start`, nearest first."""
    waiting, seen = [start], {start}
    for address in waiting:
        for step in code.decoder.decode(address):
            yield address, step
            following = [step.next, step.callee] if step.flow == CALL and into_calls else []
            for target in [step.next] if step.flow == GO else following:
                if target is not None and target not in seen:
                    seen.add(target)
                    waiting.append(target)


def _never_returns(code: Code, start: int, end: int) -> bool:
    """Whether the code from `start` goes only round in circles, or on to `end`."""
    waiting, seen = [start], {start}
    for address in waiting:
        for step in code.decoder.decode(address):
            if step.flow not in (GO, CALL):
                return False
            if end - _START_THREAD_SIZE < step.next < end and step.next not in seen:
                seen.add(step.next)
                waiting.append(step.next)
    return True


def _next_call(code: Code, address: int, most: int) -> Step | None:
    """Return the call to which at most so many instructions lead, with no branch among them."""
    for _ in range(most):
        steps = code.decoder.decode(address)
        if len(steps) != 1 or steps[0].flow not in (GO, CALL):
            break
        if steps[0].flow == CALL:
            return steps[0]
        address = steps[0].next
    return None


def _calls_thread_function(code: Code, call: Step) -> bool:
    """clone calls through a pointer between two system calls: one makes the thread, the other ends it."""
    if call.callee is not None or not _has_system_call(code.arch, code.elf, call.next, _CLONE_TO_CALL):
        return False
    if _name(code, call.next - 1) in LAUNCHERS:
        return True
    ends = [step.next for _, step in islice(code.run_from(call.next), _FEW)]
    # A decoder may end the straight run at the system call, or after it.
    straight = min(max(ends, default=call.next) - call.next + _FEW, _CALL_TO_EXIT)
    return _has_system_call(code.arch, code.elf, call.next + straight, straight)


def _is_musl_start(code: Code, call: Step) -> bool:
    """musl calls main or a thread's function through a pointer, and passes the result to an exit."""
    ending = _next_call(code, call.next, _FEW) if call.callee is None else None
    if ending is None or ending.callee is None:
        return False
    offset = code.module.offset_of("__libc_start_main")
    start = None if offset is None else code.elf.code_address(offset)
    if start is not None:
        return abs(call.next - start) < _STAGE2_REACH or _name(code, ending.callee) == "pthread_exit"
    # In a stripped static program, a thread's start is known by the system call that sets its signal mask,
    if _has_system_call(code.arch, code.elf, call.next, _MASK_TO_CALL) and not code.callees.may_return(
        ending
    ):
        return True
    # and __libc_start_main by its end: a jump through a pointer.
    steps = islice(_onward(code, code.elf.entry, into_calls=True), _STARTUP)
    return any(step.flow == COMPUTED and abs(call.next - at) < _STAGE2_REACH for at, step in steps)
