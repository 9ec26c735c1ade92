"""Building call frame information, the files around it, and frames to step. Numbers are from DWARF 5."""

import struct

import numpy as np
import pytest

from pyunwind import backends
from pyunwind.arch import architectures, named
from pyunwind.backends.base import FrameState
from pyunwind.binary.elf.file import Elf
from pyunwind.binary.module import Module
from pyunwind.errors import BackendError
from pyunwind.tables.cfi import CfiTable
from pyunwind.tables.cfi_batch import CfiFunctions
from pyunwind.tables.rows import RowFinder
from pyunwind.tables.search import Tables

X86_64 = named("x86_64")
START, SIZE = 0x1000, 0x1000
"""Where a function is unless told otherwise, and all the code of a file."""
TABLES_AT = START + SIZE
STACK = 0x7F00_0000
PT_GNU_EH_FRAME, PT_GNU_SFRAME, PT_ARM_EXIDX = 0x6474E550, 0x6474E554, 0x70000001
NATIVE_PAIRS = [
    (name, arch)
    for name in ("libdw", "libunwind")
    for arch in architectures()
    if name == "libdw" or arch.libunwind
]


def uleb(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + uleb(value >> 7)


def sleb(value):
    return bytes([value & 0x7F]) if -0x40 <= value < 0x40 else bytes([value & 0x7F | 0x80]) + sleb(value >> 7)


def block(code):
    return uleb(len(code)) + code


def _encoder(opcode, *operands):
    return lambda *values: bytes([opcode]) + b"".join(e(v) for e, v in zip(operands, values, strict=True))


offset_extended = _encoder(0x05, uleb, uleb)
restore_extended = _encoder(0x06, uleb)
undefined = _encoder(0x07, uleb)
same_value = _encoder(0x08, uleb)
register = _encoder(0x09, uleb, uleb)
def_cfa = _encoder(0x0C, uleb, uleb)
def_cfa_register = _encoder(0x0D, uleb)
def_cfa_offset = _encoder(0x0E, uleb)
def_cfa_expression = _encoder(0x0F, block)
expression = _encoder(0x10, uleb, block)
offset_extended_sf = _encoder(0x11, uleb, sleb)
def_cfa_sf = _encoder(0x12, uleb, sleb)
def_cfa_offset_sf = _encoder(0x13, sleb)
val_offset = _encoder(0x14, uleb, uleb)
val_offset_sf = _encoder(0x15, uleb, sleb)
val_expression = _encoder(0x16, uleb, block)
args_size = _encoder(0x2E, uleb)
negative_offset_extended = _encoder(0x2F, uleb, uleb)
NOP, REMEMBER_STATE, RESTORE_STATE, NEGATE_RA_STATE = b"\0", b"\x0a", b"\x0b", b"\x2d"

OP = {
    name: bytes([opcode])
    for first, names in {
        0x06: "deref",
        0x12: "dup drop over pick swap rot",
        0x19: "abs and div minus mod mul neg not or plus plus_uconst shl shr shra xor",
        0x28: "bra eq ge gt le lt ne skip",
        0x94: "deref_size",
        0x96: "nop",
    }.items()
    for opcode, name in enumerate(names.split(), first)
}
const = _encoder(0x11, sleb)


def advance(distance):
    return bytes([0x40 + distance])


def offset(number, factor):
    return bytes([0x80 + number]) + uleb(factor) if number < 0x40 else offset_extended(number, factor)


def restore(number):
    return bytes([0xC0 + number]) if number < 0x40 else restore_extended(number)


def breg(number, distance=0):
    return (bytes([0x70 + number]) if number < 32 else b"\x92" + uleb(number)) + sleb(distance)


def pack(arch, fields, *values):
    """Like struct.pack in the target's byte order, with W for its word."""
    order = "<" if arch.byte_order == "little" else ">"
    return struct.pack(order + fields.replace("W", "I" if arch.word_size == 4 else "Q"), *values)


def return_column(arch):
    return arch.pc if arch.link is None else arch.link


def cie(
    *, arch=X86_64, debug=False, version=1, augmentation=b"", details=b"", code_alignment=1, initial=None
):
    """A CIE whose data alignment is minus one word. By default its row is that at a function's entry."""
    if initial is None:
        pushed = arch.word_size if arch.link is None else 0
        initial = def_cfa(arch.sp, arch.cfa_bias + pushed) + (offset(arch.pc, 1) if pushed else b"")
    body = pack(arch, "IB", 0xFFFFFFFF * debug, version) + augmentation + b"\0"
    body += bytes([arch.word_size, 0]) * (version == 4)
    body += uleb(code_alignment) + sleb(-arch.word_size) + uleb(return_column(arch))
    body += (block(details) if augmentation.startswith(b"z") else b"") + initial
    return pack(arch, "I", len(body)) + body


def section(programs, *, arch=X86_64, size=SIZE, debug=False, signal=False, **cie_options):
    """One CIE, and an FDE with absolute addresses for each start in `programs`."""
    data = cie(arch=arch, debug=debug, augmentation=b"zS" * signal, **cie_options)
    for start, program in programs.items():
        body = pack(arch, "IWW", 0 if debug else len(data) + 4, start, size) + b"\0" * signal + program
        data += pack(arch, "I", len(body)) + body
    return data


def usual_sections(programs, *, arch=X86_64, size=SIZE, extra=b""):
    """An .eh_frame as compilers write it, with pc-relative starts, and the header that indexes it."""
    data, places = cie(arch=arch, augmentation=b"zR", details=b"\x1b"), []
    for start, program in programs.items():
        places.append((start, TABLES_AT + len(data)))
        body = (
            pack(arch, "Iii", len(data) + 4, start - (TABLES_AT + len(data) + 8), size)
            + block(extra)
            + program
        )
        data += pack(arch, "I", len(body)) + body
    at = TABLES_AT + len(data)
    header = b"\x01\x1b\x03\x3b" + pack(arch, "iI", TABLES_AT - (at + 4), len(places))
    header += b"".join(pack(arch, "ii", start - at, entry - at) for start, entry in sorted(places))
    return {".eh_frame": data, ".eh_frame_hdr": header}


def check_rows_found_together(tables, addresses):
    """Count the rows that the search for many addresses finds. Each must be what that for one gives."""
    table = tables.opened(0)
    if not isinstance(table, CfiTable) or not len(table.starts) or table.starts[-1] >> 62:
        return 0
    covered, rows, _ = RowFinder(CfiFunctions(table), None).rows(np.array(addresses), margin=0)
    assert rows == [table.find(addresses[index]).row(addresses[index]) for index in covered]
    return len(rows)


def table(data, *, arch=X86_64, debug=False):
    return CfiTable(arch, memoryview(data), TABLES_AT, {}, debug=debug).scanned()


def entry(program, *, arch=X86_64, **options):
    return table(section({START: program}, arch=arch, **options), arch=arch).find(START)


def image(*, arch=X86_64, sections=None, segment_types=None):
    """An ELF file with SIZE bytes of code at START, then `sections` from TABLES_AT. Offsets are addresses.

    `segment_types` gives some of the sections, by name, a segment.
    """
    body, names, segments = bytes(TABLES_AT), b"\0", []
    headers = [(0, 0, 0, 0, 0, 0)]
    for name, data in (sections or {}).items():
        headers.append((len(names), 1, 2, len(body), len(body), len(data)))
        if name in (segment_types or {}):
            segments.append((segment_types[name], 4, len(body), len(data)))
        names += name.encode() + b"\0"
        body += data
    segments += [(1, 5, START, SIZE), (1, 4, TABLES_AT, len(body) - TABLES_AT)]
    headers.append((0, 3, 0, 0, len(body), len(names)))
    body += names
    wide = arch.word_size == 8
    head = b"\x7fELF" + bytes([1 + wide, 1 + (arch.byte_order == "big"), 1]) + bytes(9)
    sizes = (64, 56, len(segments), 64) if wide else (52, 32, len(segments), 40)
    head += pack(arch, "HHIWWWI", 3, arch.elf_machine, 1, 0, sizes[0], len(body), 0)
    head += pack(arch, "6H", *sizes, len(headers), len(headers) - 1)
    for kind, flags, at, size in segments:
        where = (at, at, at, size, size)
        head += (
            pack(arch, "II6W", kind, flags, *where, 1) if wide else pack(arch, "8I", kind, *where, flags, 1)
        )
    return head + body[len(head) :] + b"".join(pack(arch, "IIWWWWIIWW", *row, 0, 0, 1, 0) for row in headers)


def tables(data):
    """The search over all tables of an ELF file."""
    elf = Elf(bytearray(data))
    return Tables(Module("file"), elf, elf.arch, {})


def frame(*, arch=X86_64, words=None, registers=None):
    """A frame at STACK. By default register n is STACK + 8 * (n + 1), and word i is 0x4001 + 16 * i."""
    words = range(0x4001, 0x5001, 16) if words is None else words
    known = {number: STACK + 8 * (number + 1) for number in arch.perf_registers.values()} | {arch.sp: STACK}
    if arch.pc is not None:
        known[arch.pc] = START
    known = {number: value for number, value in (known | (registers or {})).items() if value is not None}
    return FrameState(arch, known, memoryview(pack(arch, f"{len(words)}W", *words)), STACK)


def backend(name, arch=X86_64):
    """Load an ops table, or skip the test and say what is missing."""
    try:
        return backends.load(name, arch)
    except BackendError as error:
        pytest.skip(str(error))
