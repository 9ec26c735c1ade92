"""Every architecture and backend, on what the stubs captured in samples/chain.c."""

import shutil
import struct

import pytest

import pyunwind
from pyunwind.errors import BackendError
from support.captured import SAMPLES, TOOLS, code_segment, read_samples, record

OUTER = ["with_alloca", "recurse", "recurse", "recurse", "realigned", "_start"]
DIRECT = ["pyunwind_capture", "take_sample", *OUTER]
IN_HANDLER = ["pyunwind_capture", "take_sample", "on_signal"]

WITHOUT_LIBUNWIND = ("s390x", "riscv64")
READERS = {"cfi": ("libdw", "libunwind"), "exidx": ("libunwind",), "sframe": ()}
"""The libraries that can read each kind of table. The Python unwinder stands in for the others."""

NO_EH_FRAME = (".eh_frame", ".eh_frame_hdr")
DEBUG_FRAME = ["-O2", "-g", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]
BUILDS = [
    *((arch, "exidx" if arch == "arm" else "cfi", ["-O0"], ()) for arch in TOOLS),
    *((arch, "exidx" if arch == "arm" else "cfi", ["-O2", "-fomit-frame-pointer"], ()) for arch in TOOLS),
    *((arch, "cfi", DEBUG_FRAME, NO_EH_FRAME) for arch in TOOLS),
    ("arm", "exidx", ["-O2", "-marm"], ()),
    ("arm", "cfi", ["-O2", "-marm", "-g"], ()),
    ("aarch64", "cfi", ["-O2", "-mbranch-protection=standard"], ()),
    ("aarch64", "sframe", ["-O2", "-Wa,--gsframe"], NO_EH_FRAME),
    ("x86_64", "sframe", ["-O2", "-Wa,--gsframe"], NO_EH_FRAME),
]


def backends_of(arch):
    return ["python", "libdw", *([] if arch in WITHOUT_LIBUNWIND else ["libunwind"])]


def write_trampoline(directory, sample):
    """Wrap the emulator's trampoline in an ELF file without tables, like the vdso of some kernels."""
    program = (directory / "chain").read_bytes()
    order, code, at = "<>"[program[5] - 1], sample.trampoline_code, 256
    if program[4] == 2:
        headers = struct.pack(order + "I3QI6H", 1, 0, 64, 0, 0, 64, 56, 1, 0, 0, 0)
        headers += struct.pack(order + "2I6Q", 1, 5, 0, 0, 0, at + len(code), at + len(code), 1)
    else:
        headers = struct.pack(order + "5I6H", 1, 0, 52, 0, 0, 52, 32, 1, 0, 0, 0)
        headers += struct.pack(order + "8I", 1, 0, 0, 0, at + len(code), at + len(code), 5, 1)
    (directory / "trampoline").write_bytes((program[:20] + headers).ljust(at, b"\0") + code)
    return sample.trampoline - at, sample.trampoline + len(code), 0


def unwind(directory, arch, backend, replay):
    samples = read_samples(directory)
    space = pyunwind.AddressSpace(arch, symfs=directory)
    start, end, offset = code_segment(directory)
    space.map(start, end, offset, "/chain")
    if not start <= samples[1].trampoline < end:
        space.map(*write_trampoline(directory, samples[1]), "/trampoline")
    try:
        unwinder = pyunwind.Unwinder(space, backend=backend, replay=replay)
        return [
            unwinder.unwind(pyunwind.Registers.from_perf(arch, s.mask, s.registers), s.stack) for s in samples
        ]
    except BackendError as error:
        pytest.skip(str(error))


def check(directory, arch, table, backend):
    direct, signalled = unwind(directory, arch, backend, replay=False)
    assert [frame.name for frame in direct.frames] == DIRECT
    names = [frame.name for frame in signalled.frames]
    assert (names[:3], names[4:]) == (IN_HANDLER, ["interrupted", *OUTER])
    assert (direct.stop, signalled.stop) == ("complete", "complete")

    stepper = backend if backend in READERS[table] else "python"
    assert {(frame.method, frame.backend) for frame in direct.frames[1:]} == {(table, stepper)}

    for stepped, replayed in zip((direct, signalled), unwind(directory, arch, backend, True), strict=True):
        assert [frame.address for frame in replayed.frames] == [frame.address for frame in stepped.frames]
        assert replayed.stop == stepped.stop


@pytest.mark.parametrize(("arch", "backend"), [(a, backend) for a in TOOLS for backend in backends_of(a)])
def test_committed_samples_need_no_cross_tools(arch, backend, tmp_path):
    shutil.copytree(SAMPLES / arch, tmp_path, dirs_exist_ok=True)
    check(tmp_path, arch, "exidx" if arch == "arm" else "cfi", backend)


@pytest.mark.parametrize(
    ("arch", "table", "flags", "removed"), BUILDS, ids=[f"{b[0]}-{b[1]}{''.join(b[2][:3])}" for b in BUILDS]
)
def test_cross_compiled_stubs_under_the_emulator(arch, table, flags, removed, tmp_path):
    record(tmp_path, arch=arch, flags=flags, without_sections=removed)
    for backend in backends_of(arch):
        check(tmp_path, arch, table, backend)
