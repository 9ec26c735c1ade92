"""Unwind at every instruction of a program, and hold each stack against a shadow call stack."""

import errno
from itertools import product
from typing import NamedTuple

import pytest

import pyunwind
from pyunwind.arch import named
from pyunwind.walk.sites import Sites
from pyunwind.walk.walker import Walker
from support.batches import snapshots, walk_together
from support.captured import TOOLS
from support.code import CODE_AT, elf_with_code
from support.stepping import compile_and_trace

FRAMES_ABOVE_MAIN = 3
"""The C library's two, and _start."""
LEAST_WHOLE = 0.93
LIBRARY_STRIDE = 4
"""A library takes longest, and sees a table's row the same way at each of its instructions."""

CFI = "-g -fasynchronous-unwind-tables"
EXIDX = "-funwind-tables"
NO_TABLES = "-fno-asynchronous-unwind-tables -fno-unwind-tables"
FRAME_POINTER, NO_FRAME_POINTER = "-fno-omit-frame-pointer", "-fomit-frame-pointer"


class Build(NamedTuple):
    arch: str
    name: str
    flags: str
    compiler: str = "gcc"


def builds():
    for arch in TOOLS:
        yield Build(arch, "cfi-O2", f"-O2 {CFI} {NO_FRAME_POINTER}")
        yield Build(arch, "stripped", f"-O2 {NO_TABLES} -s")
        if arch in ("mipsel", "mips64"):  # The other byte order has the same code.
            continue
        yield Build(arch, "cfi-O0", f"-O0 {CFI}")
        yield Build(arch, "cfi-O2-fp", f"-O2 {CFI} {FRAME_POINTER} -no-pie")
        yield Build(arch, "bare-O0", f"-O0 {NO_TABLES}")
        yield Build(arch, "bare-O2-fp", f"-O2 {NO_TABLES} {FRAME_POINTER}")
        yield Build(arch, "bare-O2", f"-O2 {NO_TABLES} {NO_FRAME_POINTER} -fstack-clash-protection")
    for compiler in ("gcc", "clang"):
        for mode in ("arm", "thumb"):
            yield Build("arm", f"exidx-{mode}-O0", f"-O0 -m{mode} {EXIDX}", compiler)
            yield Build("arm", f"exidx-{mode}-O2", f"-O2 -m{mode} {EXIDX}", compiler)
    yield Build("arm", "exidx-stripped", f"-O2 {EXIDX} -s")
    yield Build("arm", "apcs", f"-O2 -marm -mapcs-frame {NO_TABLES} {FRAME_POINTER}")
    yield Build("arm", "android", f"-O2 -marm {NO_TABLES} {FRAME_POINTER}")
    for mode in ("arm", "thumb"):
        yield Build("arm", f"aapcs-{mode}", f"-O2 -m{mode} {NO_TABLES} {FRAME_POINTER}", "clang")
    for arch in ("arm", "aarch64", "ppc64le", "x86_64"):
        yield Build(arch, "cfi-O2", f"-O2 {CFI}", "clang")
    yield Build("aarch64", "signed", f"-O2 {CFI} -mbranch-protection=standard")
    yield Build("aarch64", "bare-O2-fp", f"-O2 {NO_TABLES} {FRAME_POINTER}", "clang")
    yield Build("x86_64", "bare-O2", f"-O2 {NO_TABLES} -fcf-protection", "clang")


def inside_sigreturn(arch, traced):
    """qemu steps over a system call. Yield the states that a kernel would show while it serves one."""
    pc_index = arch.perf_pc
    result_index = next(index for index, n in arch.perf_registers.items() if n == arch.result_register)
    for stop, (start, code), call in product(traced.stops, traced.trampolines.items(), arch.system_calls):
        pc, *callers = stop.chain
        if 0 <= pc - start < len(code) and code.startswith(bytes.fromhex(call), pc - start):
            changed = {pc_index: pc + len(call) // 2}
            if arch.name in ("x86", "x86_64", "s390x"):
                changed[result_index] = -errno.ENOSYS & arch.word_mask
            yield stop._replace(registers=stop.registers | changed, chain=(changed[pc_index], *callers))


def address_space(arch, traced, directory):
    space = pyunwind.AddressSpace(arch.name, symfs="/")
    for start, end, offset, path in traced.mappings:
        space.map(start, end, offset, str(path))
    # qemu has no vdso for its trampolines, so they get one here: with no symbols and no tables.
    loose = [at for at in sorted(traced.trampolines) if not any(m[0] <= at < m[1] for m in traced.mappings)]
    if loose:
        code = b""
        for address in loose:
            code = code.ljust(address - loose[0], b"\0")[: address - loose[0]] + traced.trampolines[address]
        (path := directory / "trampolines.so").write_bytes(elf_with_code(arch=arch, code=code))
        space.map(loose[0], loose[0] + len(code), CODE_AT, str(path))
    return space


def addresses_of(stack):
    return [frame.address for frame in stack.frames if not frame.inlined]


def verdict(stack, chain):
    # A frame's address is inside its call, and has no mode bit.
    addresses = addresses_of(stack)
    is_true = all(0 <= true - found <= 2 for found, true in zip(addresses, chain, strict=False))
    is_complete = stack.stop == "complete"
    if not is_true or len(addresses) > len(chain) + FRAMES_ABOVE_MAIN:
        return "wrong"
    if len(addresses) <= len(chain):
        return "wrong" if is_complete else "short"
    return "whole" if is_complete else "short"


def unwind_all(arch, space, stops, **options):
    unwinder = pyunwind.Unwinder(space, **options)
    for stop in stops:
        indices = sorted(stop.registers)
        values = [stop.registers[index] for index in indices]
        registers = pyunwind.Registers.from_perf(arch.name, sum(1 << index for index in indices), values)
        yield unwinder.unwind(registers, stop.stack)


def unwind_together(arch, space, stops):
    indices = sorted(stops[0].registers)
    samples = [([stop.registers[index] for index in indices], stop.stack) for stop in stops]
    batch = snapshots(arch, sum(1 << index for index in indices), samples, space._mappings)
    walker = Walker(arch, Sites(), backend="auto", replay=True, max_depth=1000)
    return walk_together(walker, batch, as_frames=True)


def describe(stack):
    return " < ".join(f"{f.name}@{f.address:x}[{f.method}]" for f in stack.frames) + f" ({stack.stop})"


@pytest.mark.parametrize("build", list(builds()), ids=lambda b: f"{b.arch}-{b.compiler}-{b.name}")
def test_no_stack_is_wrong_at_any_instruction(build, tmp_path):
    arch, traced = named(build.arch), compile_and_trace(build.arch, build.flags, tmp_path, build.compiler)
    traced.stops.extend(list(inside_sigreturn(arch, traced)))
    space = address_space(arch, traced, tmp_path)
    stacks = list(unwind_all(arch, space, traced.stops, backend="python", replay=False))
    judged = {"whole": [], "short": [], "wrong": []}
    for stack, stop in zip(stacks, traced.stops, strict=True):
        judged[verdict(stack, stop.chain)].append((stack, stop))

    def examples(kind):
        return "\n".join(
            f"{describe(stack)}, not {[hex(a) for a in stop.chain]}" for stack, stop in judged[kind][:8]
        )

    assert len(stacks) > 500
    assert not judged["wrong"], examples("wrong")
    assert len(judged["whole"]) / len(stacks) >= LEAST_WHOLE, examples("short")
    if CFI in build.flags:
        # On ARM the loader has no CFI.
        judged["short"] = [(s, _) for s, _ in judged["short"] if "ld-linux-armhf" not in s.frames[0].module]
        assert not judged["short"], examples("short")

    expected = [(addresses_of(stack), stack.stop) for stack in stacks]
    assert unwind_together(arch, space, traced.stops) == expected
    natives = ["libdw", *["libunwind"] * bool(arch.libunwind)] if NO_TABLES not in build.flags else []
    for backend, replay in [
        ("python", True),
        *((name, replay) for name in natives for replay in (False, True)),
    ]:
        some = slice(None, None, 1 if backend == "python" else LIBRARY_STRIDE)
        others = unwind_all(arch, space, traced.stops[some], backend=backend, replay=replay)
        for other, stack, wanted in zip(others, stacks[some], expected[some], strict=True):
            found = addresses_of(other), other.stop
            assert found == wanted, f"{backend}, replay={replay}: {describe(other)}, not {describe(stack)}"
