"""Damage costs names, and nothing else."""

import lzma
import random
import struct
import sys
import zlib

import pytest

from pyunwind.binary.elf.compression import decompress
from pyunwind.binary.elf.file import Elf
from pyunwind.errors import FormatError, RecordingWarning
from support.modules import ask_everything, build, build_id_of, mapped, names, offset_of
from support.tools import run


def test_build_id_and_interpreter_are_those_that_readelf_shows(program):
    elf = Elf(program.read_bytes())
    assert elf.build_id == build_id_of(program)
    assert f"interpreter: {elf.interpreter}]" in run("readelf", "-l", program).stdout


def test_counts_that_overflowed_into_the_first_section_header(program):
    data = bytearray(program.read_bytes())
    (table,) = struct.unpack_from("Q", data, 40)
    segments, size, sections, names_index = struct.unpack_from("4H", data, 56)
    struct.pack_into("4H", data, 56, 0xFFFF, size, 0, 0xFFFF)
    struct.pack_into("QII", data, table + 32, sections, names_index, segments)
    plain, extended = Elf(program.read_bytes()), Elf(data)
    assert (extended.segments, extended.sections[1:]) == (plain.segments, plain.sections[1:])


def test_decompression_stops_at_the_limit():
    with pytest.raises(FormatError, match="limit"):
        decompress("zlib", memoryview(zlib.compress(b"x")), 1 << 40)
    with pytest.raises(FormatError, match="size"):
        decompress("zlib", memoryview(zlib.compress(bytes(1 << 20))), 100)
    with pytest.raises(FormatError, match="limit"):
        decompress("xz", memoryview(lzma.compress(bytes(1 << 24), preset=0)))


@pytest.mark.usefixtures("dwarf_library")
def test_a_damaged_compressed_section_costs_the_inlined_frames_only(tmp_path):
    file = build(tmp_path / "app", "-g", "-gz")
    data = bytearray(file.read_bytes())
    data[Elf(bytes(data)).section(".debug_info").offset + 40] ^= 0xFF
    offsets = [offset_of(file, "hidden")]
    file.write_bytes(data)
    module = mapped(file)
    with pytest.warns(RecordingWarning, match="no inlined frames"):
        assert (module.inlined(offsets), module.lines(offsets)) == ([()], [()])
    assert names(module, offsets) == ["hidden"]


@pytest.mark.filterwarnings("ignore::pyunwind.errors.RecordingWarning")
@pytest.mark.usefixtures("dwarf_library")
def test_random_damage_makes_no_method_raise(program, tmp_path):
    original, chance = program.read_bytes(), random.Random(1)
    sections = [s for s in Elf(original).sections if s.size and s.name != ".bss"]
    regions = [(0, 800), (len(original) - 64 * len(sections), 64 * len(sections))] * 5
    regions += [(s.offset, s.size) for s in sections]
    offsets = range(0x1000, 0x1300, 5)
    for _ in range(200):
        data = bytearray(original)
        for start, size in chance.choices(regions, k=12):
            data[start + chance.randrange(size)] = chance.choice([0, 0x7F, 0xFF, chance.randrange(256)])
        ask_everything(tmp_path, data, offsets)


@pytest.mark.usefixtures("dwarf_library")
@pytest.mark.parametrize(
    "entries",
    [".fill 200000, 1, 2; .fill 200001, 1, 0", "3: .byte 3; .long 3b - 1b + 4; .byte 0, 0"],
    ids=["endless nesting", "its own sibling"],
)
def test_a_malformed_tree_neither_overflows_the_stack_nor_hangs(entries, tmp_path):
    assembly = f""".globl f; f: .fill 64
        .section .debug_abbrev
        .byte 1, 0x11, 1, 0x11, 1, 0x12, 6, 0, 0  # a unit with its code's address and size
        .byte 2, 0x0b, 1, 0, 0  # a block
        .byte 3, 0x0b, 1, 0x01, 0x13, 0, 0, 0  # a block that points at its sibling
        .section .debug_info
        .long 2f - 1f; 1: .short 4; .long 0; .byte 8, 1; .quad f; .long 64
        {entries}
        2:
    """
    module = mapped(build(tmp_path / "lib.so", "-shared", "-nostdlib", source=assembly, suffix=".s"))
    assert module.inlined([module.offset_of("f")]) == [()]


@pytest.mark.parametrize("has_isal", [True, False])
def test_either_inflater_reads_a_section_and_refuses_a_damaged_one(has_isal, monkeypatch):
    if not has_isal:
        monkeypatch.setitem(sys.modules, "isal.isal_zlib", None)
    packed = zlib.compress(b"entry" * 999)
    assert decompress("zlib", memoryview(packed), 5 * 999) == b"entry" * 999
    for damaged in (b"??" + packed[2:], packed[:-1] + bytes([packed[-1] ^ 1]), packed[:12]):
        with pytest.raises(FormatError):
            decompress("zlib", memoryview(damaged), 5 * 999)
