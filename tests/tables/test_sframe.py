import re

import pytest

from pyunwind.arch import named
from pyunwind.errors import FormatError
from pyunwind.rule import CFA, Place
from pyunwind.tables.sframe import SframeTable
from support import cfiwriter as w
from support.cfiwriter import START, TABLES_AT, X86_64
from support.tools import run

AARCH64, S390X = named("aarch64"), named("s390x")
RBP, RSP, R10 = 6, 7, 10
HEADER_SIZE = 28


def slot(offset):
    return Place(CFA, offset, load=True)


def row(start, *words, on_sp=True, width=0):
    """`width` is the base 2 logarithm of a word's size."""
    return start, on_sp | len(words) << 1 | width << 5, f"{len(words)}{'bhi'[width]}", words


def function(*rows, start=START, size=0x100, width=0, period=0, signal=False, flexible=False):
    return rows, start, size, width | 0x10 * bool(period) | 0x80 * signal, period, flexible


def section(*functions, arch=X86_64, version=2, self_relative=False, auxiliary=b""):
    index = body = b""
    for rows, start, size, info, period, flexible in functions:
        start -= TABLES_AT + (HEADER_SIZE + len(auxiliary) + len(index)) * self_relative
        if version == 3:
            index += w.pack(arch, "qII", start, size, len(body))
            body += w.pack(arch, "HBBB", len(rows), info, flexible, period)
        else:
            index += w.pack(arch, "iIIIB", start, size, len(body), len(rows), info)
            index += bytes([period, 0, 0]) * (version == 2)
        for at, row_info, fields, words in rows:
            body += w.pack(arch, "BHI"[info & 3] + "B" + fields, at, row_info, *words)
    abi, fixed_return = {X86_64: (3, -8), AARCH64: (2, 0), S390X: (4, 0)}[arch]
    counts = len(functions), sum(len(each[0]) for each in functions), len(body), 0, len(index)
    preamble = 0xDEE2, version, 4 * self_relative, abi, 0, fixed_return, len(auxiliary)
    return w.pack(arch, "HBBBbbB5I", *preamble, *counts) + auxiliary + index + body


def places(data, address=START, arch=X86_64):
    """Return the CFA, the return address and the frame pointer."""
    entry = SframeTable(arch, memoryview(data), TABLES_AT).find(address)
    if entry is None:
        return None
    rule = entry.rule(address)
    assert not rule.keeps_others
    return rule.cfa, rule.return_address, dict(rule.saved).get(arch.frame_registers[0])


@pytest.mark.parametrize(("version", "self_relative"), [(1, False), (2, False), (2, True), (3, True)])
def test_functions_and_rows_cover_their_ranges(version, self_relative):
    data = section(
        function(row(0, 8), row(0x120, 70000, width=2), start=0x1400, size=0x200, width=1),
        function(row(0, 8), row(4, 16, -16, on_sp=False), row(9, 300, -200, width=1)),
        version=version,
        self_relative=self_relative,
        auxiliary=b"skip",
    )
    entry = (Place(RSP, 8), slot(-8), Place(RBP))
    expected = {
        0x0FFF: None,
        0x1003: entry,
        0x1004: (Place(RBP, 16), slot(-8), slot(-16)),
        0x10FF: (Place(RSP, 300), slot(-8), slot(-200)),
        0x1100: None,
        0x151F: entry,
        0x1520: (Place(RSP, 70000), slot(-8), Place(RBP)),
    }
    assert {address: places(data, address) for address in expected} == expected


@pytest.mark.parametrize(("version", "period"), [(1, 16), (2, 32), (3, 24)])
def test_a_plt_repeats_its_rows(version, period):
    data = section(function(row(0, 8), row(11, 16), period=period), version=version)
    assert [places(data, START + 2 * period + n)[0].offset for n in (-1, 0, 10, 11)] == [16, 8, 8, 16]


def test_aarch64_has_the_return_address_in_its_link_register_until_saved():
    data = section(function(row(0, 0), row(4, 32, -24, -32)), arch=AARCH64)
    assert places(data, START, AARCH64) == (Place(31, 0), Place(30), Place(29))
    assert places(data, START + 4, AARCH64) == (Place(31, 32), slot(-24), slot(-32))


def test_s390x_is_big_endian_scales_the_cfa_pads_and_saves_in_registers():
    data = section(function(row(0, 20, 0, -72, width=1), row(4, 0, 16 << 1 | 1)), arch=S390X)
    assert places(data, START, S390X) == (Place(15, 320), Place(14), slot(-72))
    assert places(data, START + 4, S390X) == (Place(15, 160), Place(16), Place(11))


def test_flexible_rows_describe_a_realigned_frame():
    in_register, loaded = 1, 2
    rows = [
        row(0, R10 << 3 | in_register, 0),
        row(4, RBP << 3 | in_register | loaded, -8, 0, RBP << 3 | in_register | loaded, 0),
        row(8, RSP << 3 | in_register, 16, 1 << 3 | in_register, 0, loaded, -16),
    ]
    data = section(function(*rows, flexible=True), version=3)
    assert [places(data, START + n) for n in (0, 4, 8)] == [
        (Place(R10), slot(-8), Place(RBP)),
        (Place(RBP, -8, load=True), slot(-8), Place(RBP, 0, load=True)),
        (Place(RSP, 16), Place(1), slot(-16)),
    ]


def test_a_row_without_words_is_outermost_and_a_function_without_rows_is_no_entry():
    assert places(section(function(row(0)), version=3))[1] is None
    assert places(section(function(signal=True), version=3)) is None


def test_a_signal_frame_is_marked():
    table = SframeTable(X86_64, memoryview(section(function(row(0, 8), signal=True), version=3)), TABLES_AT)
    assert table.find(START).rule(START).signal


GOOD = section(function(row(0, 8), row(4, 16)))


@pytest.mark.parametrize(
    "data",
    [
        GOOD[:20],
        GOOD[:40],
        GOOD[:-1],
        b"\xde\xe2" + GOOD[2:],
        GOOD[:2] + b"\x09" + GOOD[3:],
        section(function(row(0, 0)), arch=AARCH64),
        section(function(row(4, 8))),
        section(function(row(0, 8), row(9, 8), row(4, 16))),
        section(function(row(0, 2, 8), flexible=True), version=3),
        section(function(row(0, 8), flexible=2), version=3),
    ],
    ids=range(10),
)
def test_damage_is_a_format_error(data):
    with pytest.raises(FormatError):
        places(data)


SOURCE = """
void use(char *);
void leaf(void) {}
void large(void) { char room[70000]; use(room); }
void sized(int size) { char room[size]; use(room); use(room); }
"""


@pytest.mark.parametrize("arch", [X86_64, AARCH64], ids=str)
def test_what_the_assembler_writes_is_as_readelf_has_it(arch, tmp_path):
    compiler, object_file, library = f"{arch}-linux-gnu-gcc", tmp_path / "a.o", tmp_path / "a.so"
    run(compiler, "-O2", "-fPIC", "-Wa,--gsframe", "-xc", "-c", "-", "-o", object_file, input=SOURCE)
    run(f"{arch}-linux-gnu-objcopy", "-R", ".eh_frame", "-R", ".rela.eh_frame", object_file)
    run(compiler, "-shared", "-nostdlib", object_file, "-o", library)
    tables, fp = w.tables(library.read_bytes()), arch.frame_registers[0]
    text = run("readelf", "--sframe", library).stdout
    rows = re.findall(r"^ +0*([1-9a-f]\w{2,}) +(sp|fp)\+(\d+) +(\S+) +(\S+)", text, re.MULTILINE)
    assert len(rows) > 8
    for address, base, offset, saved_fp, return_address in rows:
        rule = tables.find(int(address, 16)).rule(int(address, 16))
        if rule.method == "cfi":  # The linker describes its PLT both ways.
            continue
        unsaved = slot(-8) if arch.link is None else Place(arch.link)
        assert rule.cfa == Place(arch.sp if base == "sp" else fp, int(offset))
        assert rule.return_address == (slot(int(return_address[1:])) if return_address[0] == "c" else unsaved)
        assert rule.saved == ((fp, slot(int(saved_fp[1:])) if saved_fp[0] == "c" else Place(fp)),)
