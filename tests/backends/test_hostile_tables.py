"""Tables that crash or hang a library must not reach it."""

import pytest

from pyunwind.arch import named
from pyunwind.errors import FormatError
from pyunwind.tables.ehabi import ExidxEntry, decode
from support import cfiwriter as w
from support.cfiwriter import OP, START

RBX, RSP = 3, 7
LOOP = OP["skip"] + b"\xfd\xff"
HOSTILE = {
    "endless CFA": w.def_cfa_expression(LOOP),
    "endless register": w.expression(RBX, LOOP),
    "endless register that no sample has": w.val_expression(40, LOOP),
    "copy of a register out of range": w.register(RBX, 8000),
    "read of a register out of range": w.def_cfa_expression(w.breg(8000) + OP["deref"]),
    "sized load in the CFA": w.def_cfa_expression(w.breg(RSP) + OP["deref_size"] + b"\x04"),
    "division that traps": w.def_cfa_expression(w.const(-(2**63)) + w.const(-1) + OP["div"]),
    "huge states": w.undefined(8000) + w.REMEMBER_STATE * 30_000,
    "huge program": w.NOP * 100_000,
    "location that wraps": b"\x04\xff\xff\xff\xff" + w.def_cfa_expression(LOOP),
    "absolute location": b"\x01" + bytes(8) + w.def_cfa_offset(16),
}


@pytest.fixture(params=["libdw", "libunwind"])
def backend(request, monkeypatch):
    """An ops table that fails the test, where it might have crashed it, if the library takes a step."""
    loaded = w.backend(request.param)
    monkeypatch.setattr(loaded, "_library_step", lambda *_: pytest.fail("the library got the table"))
    return loaded


@pytest.mark.parametrize("program", HOSTILE.values(), ids=HOSTILE)
def test_it_is_left_to_python(backend, program):
    entry = w.entry(program)
    assert backend.step(entry, START, w.frame()) is None
    # libdw may still tell the rest of the row, for that evaluates nothing.
    rule = backend.rule(entry, START)
    assert rule is None or rule[:2] == entry.rule(START)[:2]


@pytest.mark.parametrize("program", [w.register(RBX, 1 << 40), w.RESTORE_STATE, b"\x0f\x7f"])
def test_a_program_that_python_refuses_goes_no_further(backend, program):
    with pytest.raises(FormatError):
        backend.step(w.entry(program), START, w.frame())
    with pytest.raises(FormatError):
        backend.rule(w.entry(program), START)


@pytest.mark.parametrize(("length", "stepped"), [(21, True), (22, False), (1000, False)])
def test_long_exidx_does_not_overrun_libunwinds_buffer(length, stepped):
    arm, instructions = named("arm"), bytes(length)
    entry = ExidxEntry(START, START + 4, instructions, decode(instructions))
    assert bool(w.backend("libunwind", arm).step(entry, START, w.frame(arch=arm))) == stepped


def test_a_full_arena_leaves_new_rows_to_python_and_keeps_the_old(monkeypatch):
    monkeypatch.setattr("pyunwind.backends.libdw.ARENA_SIZE", 4096)
    backend, frame = w.backend("libdw"), w.frame()
    entries = [w.entry(w.def_cfa_offset(8 * n)) for n in range(1, 100)]
    callers = [backend.step(entry, START, frame) for entry in entries]
    assert callers[-1] is None
    assert backend.step(entries[1], START, frame).return_address == 0x4011


@pytest.mark.parametrize("backend", ["libunwind"], indirect=True)
@pytest.mark.parametrize("unknown", [w.val_offset, w.val_offset_sf])
def test_libunwind_does_not_get_operands_that_it_would_run_as_instructions(backend, unknown):
    """It would read a copy of a register far out of range, though our row has nothing of the kind."""
    entry = w.entry(unknown(9, RBX) + w.restore(63) + w.restore(9) + w.advance(63))
    assert (backend.step(entry, START, w.frame()), backend.rule(entry, START)) == (None, None)


def test_an_operand_is_not_taken_for_an_opcode_that_libunwind_lacks():
    arch = named("x86")
    assert w.backend("libunwind", arch).step(
        w.entry(w.def_cfa_offset(0x14), arch=arch), START, w.frame(arch=arch)
    )
