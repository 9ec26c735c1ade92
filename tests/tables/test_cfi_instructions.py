import re

import pytest

from pyunwind.arch import named
from pyunwind.errors import FormatError
from pyunwind.rule import CFA, Expression, Place
from support import cfiwriter as w
from support.cfiwriter import START
from support.tools import run

RBX, RBP, RSP, R12, RIP = 3, 6, 7, 12, 16


def slot(offset):
    return Place(CFA, offset, load=True)


@pytest.mark.parametrize(
    ("program", "cfa"),
    [
        (b"", Place(RSP, 8)),
        (w.NOP + w.args_size(300) + w.NEGATE_RA_STATE, Place(RSP, 8)),
        # set_ra_state with a state and a distance, short and long, whose bytes would also be instructions.
        (bytes.fromhex("2b 01 00") + w.def_cfa_offset(24), Place(RSP, 24)),
        (bytes.fromhex("2b 02 0e  2b 02 8e7e  2b 8200 0e") + w.def_cfa_register(RBX), Place(RBX, 8)),
        (w.def_cfa(RBP, 300), Place(RBP, 300)),
        (w.def_cfa_sf(RBP, 2), Place(RBP, -16)),
        (w.def_cfa_register(RBX), Place(RBX, 8)),
        (w.def_cfa_offset(24), Place(RSP, 24)),
        (w.def_cfa_offset_sf(-4), Place(RSP, 32)),
        (w.def_cfa_offset(2**64 - 8), Place(RSP, -8)),
        (w.def_cfa_expression(w.breg(RBX, -5)), Place(RBX, -5)),
        (w.def_cfa_offset(40) + w.def_cfa_expression(w.breg(RBX)) + w.def_cfa_register(RSP), Place(RSP, 40)),
        (w.REMEMBER_STATE + w.def_cfa(RBP, 16) + w.RESTORE_STATE, Place(RSP, 8)),
    ],
)
def test_cfa_instructions(program, cfa):
    assert w.entry(program).rule(START).cfa == cfa


@pytest.mark.parametrize(
    ("program", "saved"),
    [
        (w.offset(RBX, 200), {RBX: slot(-1600)}),
        (w.offset_extended(RBX, 2), {RBX: slot(-16)}),
        (w.offset_extended_sf(RBX, -2), {RBX: slot(16)}),
        (w.negative_offset_extended(RBX, 2), {RBX: slot(16)}),
        (w.val_offset(RBX, 2), {RBX: Place(CFA, -16)}),
        (w.val_offset_sf(RBX, -2), {RBX: Place(CFA, 16)}),
        (w.register(RBX, R12), {RBX: Place(R12)}),
        (w.undefined(RBX), {RBX: None}),
        (w.expression(RBX, w.breg(RBP, 8)), {RBX: Place(RBP, 8, load=True)}),
        (w.val_expression(RBX, w.breg(RBP, 8)), {RBX: Place(RBP, 8)}),
        (w.offset(RBX, 2) + w.same_value(RBX), {}),
        (w.offset(RBX, 2) + w.restore(RBX), {}),
        (w.offset(RBX, 2) + w.restore_extended(RBX), {}),
        (w.offset(RIP, 9) + w.restore(RIP), {}),
        (w.offset(RBX, 2) + w.REMEMBER_STATE + w.restore(RBX) + w.RESTORE_STATE, {RBX: slot(-16)}),
    ],
)
def test_register_instructions(program, saved):
    assert dict(w.entry(program).rule(START).saved) == {RIP: slot(-8), **saved}


@pytest.mark.parametrize("arch", [named("x86"), named("ppc64")], ids=str)
@pytest.mark.parametrize(
    ("opcode", "field", "operand", "distance"),
    [
        (0x45, "", None, 20),
        (2, "B", 200, 800),
        (3, "H", 258, 1032),
        (4, "I", 259, 1036),
        (1, "W", 0x1030, 48),
    ],
)
def test_a_row_starts_exactly_where_the_location_moved(arch, opcode, field, operand, distance):
    move = bytes([opcode]) + (w.pack(arch, field, operand) if field else b"")
    entry = w.entry(w.def_cfa_offset(16) + move + w.def_cfa_offset(32), arch=arch, code_alignment=4)
    assert [entry.rule(START + distance + n).cfa.offset for n in (-1, 0)] == [16, 32]


def test_equal_programs_with_absolute_addresses_are_not_shared():
    program = b"\x01" + w.pack(w.X86_64, "W", 0x1110) + w.def_cfa_offset(32)
    table = w.table(w.section({0x1000: program, 0x1100: program}, size=0x100))
    assert [table.find(at).rule(at).cfa.offset for at in (0x1110, 0x1010)] == [32, 8]


def test_return_address_is_in_the_link_register_until_saved_and_may_be_undefined():
    entry = w.entry(w.advance(4) + w.offset(30, 1) + w.advance(4) + w.undefined(30), arch=named("aarch64"))
    assert [entry.rule(START + n).return_address for n in (0, 4, 8)] == [Place(30), slot(-8), None]


@pytest.mark.parametrize(
    "program",
    [
        w.RESTORE_STATE,
        b"\x3f\0\0",
        b"\x0c\x07",
        b"\x02",
        b"\x0e" + b"\x80" * 11,
        b"\x0f\x05\x30",
        w.register(RBX, 1 << 40),
        w.def_cfa_offset(1 << 50),
        b"".join(w.undefined(number) for number in range(600)),
    ],
    ids=lambda program: program[:6].hex(),
)
def test_a_damaged_program_is_a_format_error(program):
    with pytest.raises(FormatError):
        w.entry(program).rule(START)


def test_a_cie_that_sets_a_location_describes_nothing():
    assert w.entry(b"", initial=w.def_cfa(RSP, 8) + b"\x01" + bytes(8)) is None


def readelf_rows(path):
    """Yield the address of each row, and its cells by column name."""
    text = run("readelf", "--debug-dump=frames-interp,no-follow-links", path).stdout
    for paragraph in text.split("\n\n"):
        head, *lines = paragraph.splitlines() or [""]
        if (fde := re.search(r" FDE .*\.\.(\w+)", head)) and lines:
            rows = {int(line.split()[0], 16): re.sub(r" \(\w+\)", "", line).split()[1:] for line in lines[1:]}
            for address, cells in rows.items():
                if address < int(fde[1], 16):
                    yield address, dict(zip(lines[0].split()[1:], cells, strict=True))


@pytest.mark.parametrize(
    ("compiler", "names"),
    [
        ("x86_64-linux-gnu-gcc", "rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15"),
        ("aarch64-linux-gnu-gcc", " ".join(f"x{n}" for n in range(31)) + " sp"),
    ],
    ids=["x86_64", "aarch64"],
)
def test_every_row_of_libc_is_as_readelf_has_it(compiler, names):
    path = run(compiler, "-print-file-name=libc.so.6").stdout.strip()
    with open(path, "rb") as file:
        tables = w.tables(file.read())
    names = names.split()

    def cell(value):
        if value is None:
            return "u"
        if isinstance(value, Expression) or (value.base != CFA and (value.load or value.offset)):
            return "exp" if value.load else "vexp"
        return f"{'c' if value.load else 'v'}{value.offset:+}" if value.base == CFA else f"r{value.base}"

    rows = list(readelf_rows(path))
    assert len(rows) > 10_000
    for address, cells in rows:
        rule = tables.find(address).rule(address)
        cfa = "exp" if isinstance(rule.cfa, Expression) else f"{names[rule.cfa.base]}{rule.cfa.offset:+}"
        saved = dict(rule.saved)
        ours = {name: cell(saved.get(n)) for n, name in enumerate(names) if name in cells}
        ours["CFA"] = cfa
        theirs = {name: "u" if cells[name] == "s" else cells[name] for name in ours}  # Unsaved, or the same.
        if cells.get("ra", "u") not in ("u", "s"):
            ours["ra"], theirs["ra"] = cell(rule.return_address), cells["ra"]
        assert ours == theirs, hex(address)
