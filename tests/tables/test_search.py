import pytest

from pyunwind.arch import architectures, named
from pyunwind.errors import FormatError
from pyunwind.rule import Method
from support import cfiwriter as w
from support.cfiwriter import START, TABLES_AT, X86_64

PROGRAMS = {0x1200: w.def_cfa_offset(32), 0x1000: w.def_cfa_offset(16)}
EXPECTED = {0xFFF: None, 0x1000: 16, 0x10FF: 16, 0x1100: None, 0x1200: 32, 0x1300: None}


def cfa_offsets(table):
    return {at: (entry := table.find(at)) and entry.rule(at).cfa.offset for at in EXPECTED}


def record(body):
    return w.pack(X86_64, "I", len(body)) + body


@pytest.mark.parametrize("arch", architectures(), ids=str)
@pytest.mark.parametrize(("name", "version"), [(".eh_frame", 1), (".eh_frame", 3), (".debug_frame", 4)])
def test_an_entry_covers_its_range_and_no_more(arch, name, version):
    data = w.section(PROGRAMS, arch=arch, size=0x100, debug=name == ".debug_frame", version=version)
    assert cfa_offsets(w.tables(w.image(arch=arch, sections={name: data}))) == EXPECTED


@pytest.mark.parametrize("order", [[0, 1], [1, 0], []], ids=["sorted", "unsorted", "empty"])
def test_a_header_finds_the_section_whatever_the_state_of_its_index(order):
    data = w.section(dict(sorted(PROGRAMS.items())), size=0x100)
    header_at, first = TABLES_AT + len(data), len(w.cie())
    pairs = [(0x1000, first), (0x1200, first + (len(data) - first) // 2)]
    header = b"\x01\x03\x03\x3b" + w.pack(X86_64, "II", TABLES_AT, len(order))
    for start, position in map(pairs.__getitem__, order):
        header += w.pack(X86_64, "ii", start - header_at, TABLES_AT + position - header_at)
    file = w.image(sections={".unnamed": data, ".hdr": header}, segment_types={".hdr": w.PT_GNU_EH_FRAME})
    assert cfa_offsets(w.tables(file)) == EXPECTED


def test_relative_addresses_and_exception_data_are_read_past():
    cie = w.cie(augmentation=b"zPLR", details=b"\x9b" + bytes(4) + b"\x1b\x1b")
    start = START - (TABLES_AT + len(cie) + 8)
    fde = w.pack(X86_64, "Iii", len(cie) + 4, start, 16) + w.block(b"\x0b" * 4) + w.def_cfa_offset(48)
    entry = w.table(cie + record(fde)).find(START)
    assert (entry.start, entry.end, entry.rule(START).cfa.offset) == (START, START + 16, 48)


def test_64_bit_lengths():
    def long_record(body):
        return w.pack(X86_64, "IQ", 0xFFFFFFFF, len(body)) + body

    fde = w.pack(X86_64, "QWW", 0, START, 16) + w.def_cfa_offset(48)
    data = long_record(b"\xff" * 8 + w.cie(version=4)[8:]) + long_record(fde)
    assert w.table(data, debug=True).find(START).rule(START).cfa.offset == 48


def test_a_discarded_function_at_address_zero_hides_nothing():
    assert w.table(w.section({0: b""}, size=0x2000, debug=True), debug=True).find(START) is None


def test_a_section_that_is_cut_short_keeps_its_whole_entries():
    table = w.table(w.section(PROGRAMS, size=0x100)[:-1])
    assert cfa_offsets(table) == EXPECTED | {0x1000: None, 0x10FF: None}


def test_dwarf_is_preferred_to_exidx_which_serves_the_rest():
    arm = named("arm")
    sections = {
        ".ARM.exidx": w.pack(arm, "II", START - TABLES_AT & 0x7FFFFFFF, 0x80A8B0B0),
        ".debug_frame": w.section({START: b""}, arch=arm, size=16, debug=True),
    }
    tables = w.tables(w.image(arch=arm, sections=sections, segment_types={".ARM.exidx": w.PT_ARM_EXIDX}))
    assert [tables.find(START + n).method for n in (16, 15)] == [Method.EXIDX, Method.CFI]


def test_another_machines_segment_of_the_same_type_is_not_exidx():
    sections = {".other": w.pack(X86_64, "II", START - TABLES_AT & 0x7FFFFFFF, 0x80A8B0B0)}
    assert w.tables(w.image(sections=sections, segment_types={".other": w.PT_ARM_EXIDX})).find(START) is None


def test_a_damaged_table_costs_only_what_no_other_has():
    sections = {".sframe": b"junk", ".eh_frame": w.section({START: b""}, size=16)}
    tables = w.tables(w.image(sections=sections, segment_types={".sframe": w.PT_GNU_SFRAME}))
    with pytest.raises(FormatError):
        tables.find(START + 16)
    assert tables.find(START).start == START
