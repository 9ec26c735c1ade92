"""Print the stack of each thread in a core file of any architecture.

    python core_stacks.py CORE PROGRAM [SYSROOT]

Libraries are found in the loader's list, as gdb finds them, for the cores of qemu-user name no files.
"""

import os
import struct
import sys

from elftools.elf.elffile import ELFFile

import pyunwind


def numbered(prefix, first, last):
    return " ".join(f"{prefix}{number}" for number in range(first, last + 1))


# The start of Linux's elf_gregset_t, which both core files and ptrace give. "-" is of no use.
POWERPC = numbered("r", 0, 31) + " nip - - - lr"
REGISTER_SETS = {
    "x86_64": "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi - rip - - rsp",
    "x86": "ebx ecx edx esi edi ebp eax - - - - - eip - - esp",
    "aarch64": numbered("x", 0, 30) + " sp pc",
    "arm": numbered("r", 0, 15),
    "riscv64": "pc " + numbered("x", 1, 31),
    "s390x": "- pc " + numbered("r", 0, 15),
    **dict.fromkeys(["ppc32", "ppc64", "ppc64le"], POWERPC),
}
MACHINES = {"EM_X86_64": "x86_64", "EM_386": "x86", "EM_AARCH64": "aarch64", "EM_ARM": "arm"}
MACHINES |= {"EM_RISCV": "riscv64", "EM_S390": "s390x", "EM_PPC": "ppc32", "EM_PPC64": "ppc64"}
AT_BASE, AT_ENTRY, AT_SYSINFO_EHDR, DT_DEBUG, PF_X = 7, 9, 33, 21, 1
PR_PID, PR_REG = {4: 24, 8: 32}, {4: 72, 8: 112}  # Offsets in struct elf_prstatus, by word size.


def registers_from(arch, words):
    named = zip(REGISTER_SETS[arch].split(), words, strict=False)
    return pyunwind.Registers(arch, None, {name: word for name, word in named if name != "-"})


class Core:
    def __init__(self, file):
        self.elf = elf = ELFFile(file)
        self.arch = MACHINES[elf["e_machine"]] + "le" * (elf["e_machine"] == "EM_PPC64" and elf.little_endian)
        self.order, self.size = "<" if elf.little_endian else ">", elf.elfclass // 8
        self.loads = [segment.header for segment in elf.iter_segments("PT_LOAD")]
        self.notes = [note for segment in elf.iter_segments("PT_NOTE") for note in segment.iter_notes()]

    def read(self, address, size):
        for load in self.loads:
            if 0 <= (at := address - load.p_vaddr) < load.p_filesz:
                self.elf.stream.seek(load.p_offset + at)
                return self.elf.stream.read(min(size, load.p_filesz - at))
        return b""

    def words(self, data):
        return struct.unpack_from(f"{self.order}{len(data) // self.size}{'IQ'[self.size // 8]}", data)

    def pairs(self, data):
        words = self.words(data)
        return dict(zip(words[::2], words[1::2], strict=False))

    def noted(self, kind):
        return [note["n_descdata"] for note in self.notes if note["n_type"] == kind]

    def threads(self):
        for status in self.noted("NT_PRSTATUS"):
            [tid] = struct.unpack_from(self.order + "i", status, PR_PID[self.size])
            yield tid, registers_from(self.arch, self.words(status[PR_REG[self.size] :]))

    def libraries(self, dynamic_at, size):
        """Yield the path and load bias of each struct link_map. DT_DEBUG leads to struct r_debug."""
        debug = self.pairs(self.read(dynamic_at, size)).get(DT_DEBUG)
        link = debug and self.words(self.read(debug, 2 * self.size))[1]
        while link:
            bias, name_at, _, link = self.words(self.read(link, 4 * self.size))
            if b"/" in (path := self.read(name_at, 4096).partition(b"\0")[0]):
                yield path.decode(), bias


def map_code(space, path, bias):
    with open(path, "rb") as file:
        for load in ELFFile(file).iter_segments("PT_LOAD"):
            if load["p_flags"] & PF_X:
                start = bias + load["p_vaddr"]
                space.map(start, start + load["p_memsz"], load["p_offset"], path)


def address_space(core, program, sysroot):
    program = os.path.abspath(program)
    space, auxv = pyunwind.AddressSpace(core.arch), core.pairs(core.noted("NT_AUXV")[0])
    with open(program, "rb") as file:
        elf = ELFFile(file)
        bias = auxv[AT_ENTRY] - elf["e_entry"]
        libraries = {part.get_interp_name(): auxv[AT_BASE] for part in elf.iter_segments("PT_INTERP")}
        for part in elf.iter_segments("PT_DYNAMIC"):
            libraries.update(core.libraries(bias + part["p_vaddr"], part["p_memsz"]))
    map_code(space, program, bias)
    for path, bias in libraries.items():
        map_code(space, os.path.abspath(sysroot + path), bias)
    if (start := auxv.get(AT_SYSINFO_EHDR)) and (vdso := core.read(start, 1 << 20)):
        space.map_image(start, start + len(vdso), 0, vdso, name="[vdso]")
    return space


def main(core_path, program, sysroot=""):
    with open(core_path, "rb") as file:
        core = Core(file)
        with pyunwind.Unwinder(address_space(core, program, sysroot), inline=False) as unwinder:
            for tid, registers in core.threads():
                stack = unwinder.unwind(registers, core.read)
                print(f"thread {tid}: {stack.stop}")
                for frame in stack.frames:
                    print(f"  {frame.address:#x} {frame.name or '?'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
