"""The libraries themselves step what real tables have, with their known faults cured."""

import pytest

from pyunwind.arch import named
from pyunwind.backends.base import Caller, FrameState
from pyunwind.backends.libunwind import TABLE_ADDRESS
from pyunwind.rule import CFA, Place
from pyunwind.tables.ehabi import ExidxEntry, decode
from support import cfiwriter as w
from support.cfiwriter import OP, STACK, START

RBX, RBP, RSP, R12, RIP = 3, 6, 7, 12, 16
every_pair = pytest.mark.parametrize(("name", "arch"), w.NATIVE_PAIRS, ids=str)
both = pytest.mark.parametrize("name", ["libdw", "libunwind"])


def word(index):
    return 0x4001 + 16 * index


def framed(arch):
    """After four bytes, a frame of four words that ends with the frame pointer and the return address."""
    saves = w.offset(w.return_column(arch), 1) + w.offset(arch.frame_registers[0], 2)
    return w.entry(w.advance(4) + w.def_cfa_offset(4 * arch.word_size) + saves, arch=arch)


@every_pair
def test_a_step_restores_what_was_saved_and_keeps_the_rest(name, arch):
    frame = w.frame(arch=arch)
    changed = {
        arch.sp: STACK + 4 * arch.word_size - arch.cfa_bias,
        arch.frame_registers[0]: word(2),
        w.return_column(arch): word(3),
    }
    assert w.backend(name, arch).step(framed(arch), START + 4, frame) == Caller(
        word(3), frame.registers | changed
    )


@every_pair
def test_the_rule_is_the_librarys_and_equal_rules_are_one_object(name, arch):
    backend = w.backend(name, arch)
    rule, size = backend.rule(framed(arch), START + 4), arch.word_size
    assert (rule.cfa, rule.return_address) == (Place(arch.sp, 4 * size), Place(CFA, -size, load=True))
    assert dict(rule.saved)[arch.frame_registers[0]] == Place(CFA, -2 * size, load=True)
    assert (rule.backend, rule.keeps_others, arch.sp in dict(rule.saved)) == (name, False, False)
    assert backend.rule(framed(arch), START + 9) is rule


@every_pair
def test_an_unknown_register_stays_unknown(name, arch):
    unknown = next(n for n in range(3, 9) if n not in (arch.sp, *arch.frame_registers))
    frame = w.frame(arch=arch, registers={unknown: None})
    assert unknown not in w.backend(name, arch).step(framed(arch), START + 4, frame).registers


@every_pair
def test_a_short_dump_is_left_to_python_not_guessed(name, arch):
    backend = w.backend(name, arch)
    assert backend.step(framed(arch), START + 4, w.frame(arch=arch, words=[STACK] * 3)) is None


@every_pair
def test_a_zero_frame_pointer_does_not_end_the_stack(name, arch):
    caller = w.backend(name, arch).step(framed(arch), START + 4, w.frame(arch=arch, words=[0, 0, 0, 0x4321]))
    assert caller.return_address == 0x4321


@both
def test_a_popped_slot_means_the_live_register(name):
    frame = w.frame()
    caller = w.backend(name).step(w.entry(w.offset(RBX, 2)), START, frame)
    assert caller.registers[RBX] == frame.registers[RBX]


@both
def test_a_signature_is_left_for_the_walker(name):
    arch, signed = named("aarch64"), 0x007F_0000_0000_4000
    entry = w.entry(w.NEGATE_RA_STATE + w.def_cfa_offset(16) + w.offset(30, 1), arch=arch)
    assert w.backend(name, arch).step(entry, START, w.frame(arch=arch, words=[1, signed]))[0] == signed


@both
@pytest.mark.parametrize(("arch", "shift"), [(w.X86_64, 3), (named("x86"), 2)], ids=str)
def test_a_plt_entry_sees_the_low_bits_of_the_real_pc(name, arch, shift):
    test = w.breg(arch.pc) + b"\x3f" + OP["and"] + b"\x3b" + OP["ge"] + bytes([0x30 + shift]) + OP["shl"]
    entry = w.entry(w.def_cfa_expression(w.breg(arch.sp, arch.word_size) + test + OP["plus"]), arch=arch)
    backend = w.backend(name, arch)
    for distance, pushed in [(0x20, 0), (0x2B, 1), (0x3A, 0), (0x3F, 1)]:
        frame = w.frame(arch=arch, registers={arch.pc: 0x555000 + distance})
        assert backend.step(entry, START + distance, frame).return_address == word(pushed)


@both
def test_a_signal_frame_takes_its_registers_from_the_context(name):
    program = w.def_cfa_expression(w.breg(RSP, 8 * RSP) + OP["deref"])
    program += b"".join(w.expression(number, w.breg(RSP, 8 * number)) for number in range(17))
    caller = w.backend(name).step(w.entry(program, signal=True), START, w.frame())
    assert caller == Caller(word(RIP), {number: word(number) for number in range(17)})


def test_s390x_takes_sp_from_the_cfa_though_it_is_saved_in_an_unsampled_register():
    arch = named("s390x")
    entry = w.entry(w.register(15, 16) + w.def_cfa_offset(200), arch=arch)
    caller = w.backend("libdw", arch).step(entry, START, w.frame(arch=arch, registers={16: None}))
    assert caller.registers[15] == STACK + 40


def test_libunwind_steps_exidx_and_libdw_leaves_it():
    arch, instructions = named("arm"), bytes.fromhex("01 a8 b0")
    entry, frame = ExidxEntry(START, START + 8, instructions, decode(instructions)), w.frame(arch=arch)
    expected = Caller(word(3), frame.registers | {4: word(2), 14: word(3), 13: STACK + 16})
    assert w.backend("libunwind", arch).step(entry, START, frame) == expected
    assert w.backend("libunwind", arch).rule(entry, START)[:2] == (Place(13, 16), Place(CFA, -4, load=True))
    assert w.backend("libdw", arch).step(entry, START, frame) is None


def test_libunwind_never_takes_its_made_up_table_for_the_stack():
    usual = w.frame(registers={RSP: TABLE_ADDRESS})
    frame = FrameState(usual.arch, usual.registers, usual.dump, TABLE_ADDRESS)
    assert w.backend("libunwind").step(w.entry(b""), START, frame) is None


@both
@pytest.mark.parametrize(
    "program",
    [w.NEGATE_RA_STATE, w.register(RBX, RBP) + w.register(RBP, RBX), w.same_value(RSP), w.val_offset(R12, 1)],
    ids=["libdw's register window", "libunwind's order of copies", "sp unchanged", "no val_offset"],
)
def test_a_row_that_a_library_misreads_never_gives_another_caller(name, program):
    entry, frame = w.entry(program), w.frame()
    assert w.backend(name).step(entry, START, frame) in (None, w.backend("python").step(entry, START, frame))


def test_libdw_does_not_take_a_vector_register_for_a_lost_link_register():
    arch = named("ppc64le")
    entry = w.entry(w.def_cfa_offset(32) + w.offset(108, 2) + w.offset_extended_sf(65, -2), arch=arch)
    backend = w.backend("libdw", arch)
    assert backend.step(entry, START, w.frame(arch=arch)).return_address == word(6)
    assert backend.step(entry, START, w.frame(arch=arch, words=[0x4000] * 4)) is None


def test_libunwind_is_not_given_an_exidx_frame_at_address_zero():
    arch, instructions = named("arm"), bytes.fromhex("9b 86 00")
    entry = ExidxEntry(START, START + 8, instructions, decode(instructions))
    frame = w.frame(arch=arch, registers={11: 0})
    assert w.backend("libunwind", arch).step(entry, START, frame) is None
