"""Building and running samples/chain.c for any architecture, and reading the samples that it writes."""

import io
import struct
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from support.tools import ROOT, run

SAMPLES = ROOT / "tests/samples"

TOOLS = {
    "x86": ("i686-linux-gnu", "qemu-i386"),
    "x86_64": ("x86_64-linux-gnu", "qemu-x86_64"),
    "arm": ("arm-linux-gnueabihf", "qemu-arm"),
    "aarch64": ("aarch64-linux-gnu", "qemu-aarch64"),
    "ppc32": ("powerpc-linux-gnu", "qemu-ppc"),
    "ppc64": ("powerpc64-linux-gnu", "qemu-ppc64"),
    "ppc64le": ("powerpc64le-linux-gnu", "qemu-ppc64le"),
    "s390x": ("s390x-linux-gnu", "qemu-s390x"),
    "riscv64": ("riscv64-linux-gnu", "qemu-riscv64"),
    "mips": ("mips-linux-gnu", "qemu-mips"),
    "mipsel": ("mipsel-linux-gnu", "qemu-mipsel"),
    "mips64": ("mips64-linux-gnuabi64", "qemu-mips64"),
    "mips64el": ("mips64el-linux-gnuabi64", "qemu-mips64el"),
}
FREESTANDING = [
    "-static",
    "-nostdlib",
    "-ffreestanding",
    "-fno-pie",
    "-fno-stack-protector",
    "-fno-optimize-sibling-calls",
    "-fasynchronous-unwind-tables",
    "-Wl,--eh-frame-hdr,--no-relax,-z,noexecstack,-z,norelro,-z,noseparate-code,-z,max-page-size=4096",
]


class Captured(NamedTuple):
    mask: int
    registers: tuple
    stack: bytes
    trampoline: int
    """Where the signal handler returns to, or 0."""
    trampoline_code: bytes


def record(directory, *, arch, flags=("-O2",), without_sections=()):
    """Leave the program `chain` and its output `chain.samples` in the directory."""
    triplet, emulator = TOOLS[arch]
    stubs = ROOT / "stubs"
    sources = [SAMPLES / "chain.c", stubs / "capture.c", *sorted(stubs.glob("*.S"))]
    options = [*FREESTANDING, *flags, f"-I{stubs}", f"-ffile-prefix-map={ROOT}=."]
    if arch.startswith("mips"):  # Otherwise _start would count on a loader to have set t9.
        options += ["-mno-abicalls", "-G0", "-Wl,--entry=_start"]
    run(f"{triplet}-gcc", *options, "-o", directory / "chain", *sources, cwd=ROOT)
    # The symbols of source files carry the compiler's temporary names.
    unwanted = [f"--remove-section={name}" for name in (".comment", *without_sections)]
    run(f"{triplet}-objcopy", *unwanted, "--wildcard", "--strip-symbol=*.o", directory / "chain")
    output = run(emulator, "./chain", cwd=directory, env={}, text=False).stdout
    (directory / "chain.samples").write_bytes(output)


def read_samples(directory):
    elf = _elf(directory)
    word = "Q" if elf.elfclass == 64 else "I"
    header = struct.Struct(f"{'<' if elf.little_endian else '>'}Q16s66{word}")
    stream = io.BytesIO((directory / "chain.samples").read_bytes())
    samples = []
    while data := stream.read(header.size):
        mask, code, trampoline, size, *words = header.unpack(data)
        samples.append(Captured(mask, tuple(words[: mask.bit_count()]), stream.read(size), trampoline, code))
    return samples


def code_segment(directory):
    """Return the program's executable mapping: start, end and offset."""
    (code,) = (segment for segment in _elf(directory).iter_segments("PT_LOAD") if segment["p_flags"] & 1)
    return code["p_vaddr"], code["p_vaddr"] + code["p_filesz"], code["p_offset"]


def _elf(directory):
    return ELFFile(io.BytesIO((directory / "chain").read_bytes()))
