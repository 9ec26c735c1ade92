"""A folder with only what docs/architecture.md asks of a new CPU is enough to unwind by tables."""

import sys

from support.tools import ROOT, run

# aarch64 under another name and ELF machine, so that the demo's program can stand in for its code.
ABI = """
from pyunwind.arch.base import Arch

class Toy(Arch):
    name = machines = "toy"
    elf_machine, word_size = 0x7777, 8
    perf_registers = {n: n for n in range(32)}
    perf_names = " ".join(f"r{n}" for n in range(33))
    perf_pc = 32
    sp, link, frame_registers = 31, 30, (29,)
    result_register, system_calls = 0, ("010000d4",)

ARCHITECTURES = (Toy(),)
"""

PROGRAM = """
import pathlib, struct, sys
import pyunwind.arch

pyunwind.arch.__path__.append(sys.argv[1])
image = bytearray(pathlib.Path(sys.argv[2]).read_bytes())
struct.pack_into("<H", image, 18, 0x7777)  # e_machine
space = pyunwind.AddressSpace("toy")
space.map_image(0x400000, 0x401000, 0, bytes(image))
registers = pyunwind.Registers("toy", 0x40033C, {"sp": 0x7FFF0000})
stack = pyunwind.Unwinder(space).unwind(registers, struct.pack("<4Q", 0, 0x400264, 0, 0x400294))
print(*(frame.name for frame in stack.frames), stack.stop)
print(list(pyunwind.arch.named("toy").plt_stubs(memoryview(bytes(32)), 0, 0)))
"""


def test_an_abi_alone_unwinds(tmp_path):
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/__init__.py").touch()
    (tmp_path / "toy/abi.py").write_text(ABI)
    result = run(sys.executable, "-c", PROGRAM, tmp_path, ROOT / "docs/demo/sysroot/usr/bin/wordcount")
    assert result.stdout.splitlines() == ["compose_text main _start complete", "[]"]
