"""Unwind at every instruction of a program, and hold each stack against a shadow call stack."""

from pathlib import Path
from typing import NamedTuple

import pytest

import pyunwind
from pyunwind.arch import named
from pyunwind.walk.sites import Sites
from pyunwind.walk.walker import Walker
from support.batches import snapshots, walk_together
from support.captured import TOOLS
from support.code import CODE_AT, elf_with_code
from support.stepping import trace
from support.tools import need, run

HERE = Path(__file__).parent
FRAMES_ABOVE_MAIN = 3
"""The C library's two, and _start."""
LEAST_WHOLE = 0.93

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
        yield Build(arch, "cfi-O0", f"-O0 {CFI}")
        yield Build(arch, "cfi-O2", f"-O2 {CFI} {NO_FRAME_POINTER}")
        yield Build(arch, "cfi-O2-fp", f"-O2 {CFI} {FRAME_POINTER} -no-pie")
        yield Build(arch, "bare-O0", f"-O0 {NO_TABLES}")
        yield Build(arch, "bare-O2-fp", f"-O2 {NO_TABLES} {FRAME_POINTER}")
        yield Build(arch, "bare-O2", f"-O2 {NO_TABLES} {NO_FRAME_POINTER} -fstack-clash-protection")
        yield Build(arch, "stripped", f"-O2 {NO_TABLES} -s")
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


def compile_and_trace(build, directory):
    triplet, emulator = TOOLS[build.arch]
    gcc = need(f"{triplet}-gcc")  # clang links with its tools too.
    compiler = [gcc] if build.compiler == "gcc" else ["clang", f"--target={triplet}"]
    command = [*compiler, *build.flags.split(), "-Wl,-z,lazy"]
    library, program = directory / "library.so", directory / "program"
    run(*command, HERE / "library.c", "-fPIC", "-shared", "-o", library)
    run(*command, HERE / "program.c", library, "-o", program)
    libc = Path(run(gcc, "-print-file-name=libc.so.6").stdout.strip()).resolve()
    root = Path("/") if triplet in libc.parent.name else libc.parents[1]
    arguments = ["-L", root, "-E", f"LD_LIBRARY_PATH={libc.parent}", program]
    traced = trace(arch=build.arch, emulator=emulator, arguments=arguments, directory=directory)
    # qemu looks for a file under the root first.
    rooted = {path: root / path.lstrip("/") for *_, path in traced.mappings}
    mappings = [(*place, rooted[path] if rooted[path].exists() else path) for *place, path in traced.mappings]
    return traced._replace(mappings=mappings)


def address_space(arch, traced, directory):
    space = pyunwind.AddressSpace(arch.name, symfs="/")
    for start, end, offset, path in traced.mappings:
        space.map(start, end, offset, str(path))
    # qemu has no vdso for its trampolines, so they get one here: with no symbols and no tables.
    for address, code in traced.trampolines.items():
        if not any(start <= address < end for start, end, _, _ in traced.mappings):
            path = directory / f"{address:x}.so"
            path.write_bytes(elf_with_code(arch=arch, code=code))
            space.map(address, address + len(code), CODE_AT, str(path))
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
    arch, traced = named(build.arch), compile_and_trace(build, tmp_path)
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
        others = unwind_all(arch, space, traced.stops, backend=backend, replay=replay)
        for other, stack, wanted in zip(others, stacks, expected, strict=True):
            found = addresses_of(other), other.stop
            assert found == wanted, f"{backend}, replay={replay}: {describe(other)}, not {describe(stack)}"
