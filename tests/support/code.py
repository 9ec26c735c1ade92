"""Modules that hold some code and nothing else."""

import struct

from pyunwind.binary.elf.file import Elf
from pyunwind.binary.module import Module, Symbol

CODE_AT = 256
"""Both the offset and the address."""


def elf_with_code(*, arch, code):
    order, size = "<" if arch.byte_order == "little" else ">", CODE_AT + len(code)
    word, header_size, segment_size = ("Q", 64, 56) if arch.word_size == 8 else ("I", 52, 32)
    identity = b"\x7fELF" + bytes([arch.word_size // 4, 1 + (order == ">"), 1])
    fields = 3, arch.elf_machine, 1, 0, header_size, 0, 0, header_size, segment_size, 1, 0, 0, 0
    header = struct.pack(f"{order}16sHHI3{word}I6H", identity, *fields)
    if arch.word_size == 8:
        segment = struct.pack(f"{order}II6Q", 1, 5, 0, 0, 0, size, size, 1)
    else:
        segment = struct.pack(f"{order}8I", 1, 0, 0, 0, size, size, 5, 1)
    return (header + segment).ljust(CODE_AT, b"\0") + code


def bare_module(*, data):
    """Return a module that has the file's bytes and none of its symbols."""
    return type("BareModule", (Module,), {"elf": Elf(data)})("bare")


class Generated(Module):
    """One function of a perf map."""

    def __init__(self, *, name, start, size):
        self.function_symbol = Symbol(name, start, start + size)

    def symbol(self, offset):
        return self.function_symbol


MACROS = """
    .macro function name
    .globl \\name; .type \\name, %function; \\name: .cfi_startproc
    .endm
    .macro end name
    .cfi_endproc; .size \\name, . - \\name
    .endm
"""
"""For assembly: `function NAME` and `end NAME` give a symbol its type, size and unwind entry."""
