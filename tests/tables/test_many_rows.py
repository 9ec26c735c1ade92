"""The search for many addresses' rows reads usual entries itself, and must agree with that for one."""

import random

import numpy as np
import pytest

from pyunwind.arch import architectures
from pyunwind.tables.cfi_batch import CfiFunctions
from pyunwind.tables.rows import RowFinder
from support import cfiwriter as w
from support.cfiwriter import START
from support.modules import build

FRAME_SIZES = [16, 0x7F, 0x80, 0x3FFF, 0x4000, 1 << 24]
"""Around where a ULEB128 gains a byte."""
STARTS = range(START, START + 16 * len(FRAME_SIZES), 16)


def sections(arch, **options):
    programs = [w.def_cfa_offset(8) + w.advance(2) + w.def_cfa_offset(size) for size in FRAME_SIZES]
    return w.usual_sections(dict(zip(STARTS, programs, strict=True)), arch=arch, size=8, **options)


def tables(arch, sections):
    return w.tables(w.image(arch=arch, sections=sections, segment_types={".eh_frame_hdr": w.PT_GNU_EH_FRAME}))


def finder_of(found, doubtful=None):
    return RowFinder(CfiFunctions(found.opened(0)), doubtful)


@pytest.mark.parametrize("extra", [b"", b"\x0e\x01\x0e"], ids=["plain", "with an exception table"])
@pytest.mark.parametrize("arch", architectures(), ids=str)
def test_each_address_gets_the_row_that_covers_it(arch, extra):
    finder = finder_of(tables(arch, sections(arch, extra=extra)))
    addresses = np.array([START - 1, *(start + step for start in STARTS for step in (0, 1, 2, 6, 7, 8))])
    covered, rows, outside = finder.rows(addresses, margin=1)
    assert addresses[covered].tolist() == [start + step for start in STARTS for step in (0, 1, 2, 6)]
    assert addresses[outside].tolist() == [START - 1, *(start + 8 for start in STARTS)]
    assert [row.cfa.offset for row in rows] == [each for size in FRAME_SIZES for each in (8, 8, size, size)]


def test_doubtful_functions_are_left_out():
    finder = finder_of(tables(w.X86_64, sections(w.X86_64)), lambda rows: rows.rows[-1].cfa.offset > 16)
    assert finder.rows(np.array(STARTS), margin=0)[0].tolist() == [0]


def test_no_changed_byte_makes_the_two_searches_differ():
    chance, whole, found = random.Random(1), sections(w.X86_64), 0
    for name, data in whole.items():
        for at in range(len(data)):
            for value in (0, 0x80, 0xFF, chance.randrange(256)):
                changed = whole | {name: data[:at] + bytes([value]) + data[at + 1 :]}
                found += w.check_rows_found_together(tables(w.X86_64, changed), [at + 2 for at in STARTS])
    assert found > 1000


def test_a_table_at_the_top_of_memory(tmp_path):
    (script := tmp_path / "script").write_text(
        "SECTIONS { .text 0x1000 : { *(.text) } .eh_frame 0xffffffffffff0000 : { *(.eh_frame) } }"
    )
    source = ".globl _start; _start: .cfi_startproc; nop; .cfi_def_cfa_offset 48; nop; .cfi_endproc\n"
    flags = ("-nostdlib", "-static", f"-Wl,-T,{script},--no-eh-frame-hdr,--build-id=none")
    program = build(tmp_path / "app", *flags, source=source, compiler="x86_64-linux-gnu-gcc", suffix=".s")
    _, rows, _ = finder_of(w.tables(program.read_bytes())).rows(np.array([0x1000, 0x1001]), 0)
    assert [row.cfa.offset for row in rows] == [8, 48]
