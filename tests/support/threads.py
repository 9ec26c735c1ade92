"""The captured samples as a user of the binding would hold them."""

import struct

import pyunwind
from support.captured import SAMPLES, code_segment, read_samples

OUTER = ["with_alloca", "recurse", "recurse", "recurse", "realigned", "_start"]
DIRECT = ["pyunwind_capture", "take_sample", *OUTER]


class Thread:
    """Accessors over a dump."""

    def __init__(self, registers, stack):
        self.registers, self.stack = registers, stack

    def pc(self):
        return self.registers.pc

    def register(self, number):
        return self.registers.get(number)

    def read(self, address, size):
        at = address - self.registers.sp
        return self.stack[at : at + size] if at >= 0 else b""


def trampoline_image(program, sample):
    """Wrap the emulator's trampoline in an ELF file without tables. Return its range and the file."""
    order, code, at = "<>"[program[5] - 1], sample.trampoline_code, 256
    if program[4] == 2:
        headers = struct.pack(order + "I3Q4s6H", 1, 0, 64, 0, program[48:52], 64, 56, 1, 0, 0, 0)
        headers += struct.pack(order + "2I6Q", 1, 5, 0, 0, 0, at + len(code), at + len(code), 1)
    else:
        headers = struct.pack(order + "4I4s6H", 1, 0, 52, 0, program[36:40], 52, 32, 1, 0, 0, 0)
        headers += struct.pack(order + "8I", 1, 0, 0, 0, at + len(code), at + len(code), 5, 1)
    image = (program[:20] + headers).ljust(at, b"\0") + code
    return sample.trampoline - at, sample.trampoline + len(code), 0, image


def captured(arch, directory=None):
    """Return chain.c's address space, and its thread twice: called directly, and in a signal handler."""
    directory = directory or SAMPLES / arch
    samples, program = read_samples(directory), (directory / "chain").read_bytes()
    space = pyunwind.AddressSpace(arch)
    space.map_image(*code_segment(directory), program, name="chain")
    if not space.find(samples[1].trampoline):
        space.map_image(*trampoline_image(program, samples[1]))
    return space, *(Thread(pyunwind.Registers.from_perf(arch, s.mask, s.registers), s.stack) for s in samples)
