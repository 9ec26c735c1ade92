import pytest

from pyunwind.arch import named
from pyunwind.errors import FormatError
from pyunwind.rule import StackEnds, Stop
from pyunwind.tables.expression import evaluate, parse
from support import cfiwriter as w
from support.cfiwriter import OP, STACK, const

X86, PPC64 = named("x86"), named("ppc64")


def result(code, *, arch=w.X86_64, cfa=None, **frame):
    return evaluate(parse(code, arch, load=False), w.frame(arch=arch, **frame), cfa)


def code(*items):
    """Numbers are constants, names are operations, bytes are themselves."""
    return b"".join(const(item) if isinstance(item, int) else OP.get(item, item) for item in items)


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ((-5, "abs"), 5),
        ((5, "neg"), -5),
        ((5, "not"), -6),
        ((12, 10, "and"), 8),
        ((12, 10, "or"), 14),
        ((12, 10, "xor"), 6),
        ((12, 10, "plus"), 22),
        ((10, 12, "minus"), -2),
        ((-3, 4, "mul"), -12),
        ((-7, 2, "div"), -3),
        ((-1, 10, "mod"), (2**64 - 1) % 10),
        ((1, "plus_uconst", w.uleb(300)), 301),
        ((3, 4, "shl"), 48),
        ((1, 64, "shl"), 0),
        ((-16, 60, "shr"), 15),
        ((-16, 2, "shra"), -4),
        ((3, "dup", "mul"), 9),
        ((3, 4, "drop"), 3),
        ((3, 4, "over"), 3),
        ((3, 4, 5, "pick", b"\x02"), 3),
        ((3, 4, "swap", "minus"), 1),
        ((1, 2, 3, "rot"), 2),
        ((1, 2, 3, "rot", "drop"), 1),
        ((1, 2, 3, "rot", "drop", "drop"), 3),
        ((3, "nop"), 3),
        ((3, "skip", b"\x01\0", "neg"), 3),
        ((3, 1, "bra", b"\x01\0", "neg"), 3),
        ((3, 0, "bra", b"\x01\0", "neg"), -3),
        ((9, 1, "minus", "dup", "bra", b"\xf9\xff"), 0),
        ((b"\x4f",), 31),
        ((b"\x10\xff\x01",), 255),
        ((w.breg(3, -8),), STACK + 24),
        ((b"\x92\x03\x78",), STACK + 24),
        ((b"\x53",), STACK + 32),
        ((b"\x90\x03",), STACK + 32),
        ((w.breg(7, 8), "deref"), 0x4011),
    ],
)
def test_operations(items, expected):
    assert result(code(*items)) == expected


@pytest.mark.parametrize(
    ("name", "answers"),
    {
        "eq": (0, 1, 0),
        "ne": (1, 0, 1),
        "lt": (1, 0, 0),
        "le": (1, 1, 0),
        "gt": (0, 0, 1),
        "ge": (0, 1, 1),
    }.items(),
)
def test_comparisons_are_signed(name, answers):
    assert tuple(result(code(left, 1, name)) for left in (-1, 1, 2)) == answers


@pytest.mark.parametrize("arch", [w.X86_64, PPC64], ids=str)
@pytest.mark.parametrize(("opcode", "field"), list(enumerate("BbHhIiQq", 0x08)))
def test_fixed_size_constants_follow_the_byte_order(arch, opcode, field):
    value = -2 if field.islower() else 0xFE
    assert result(bytes([opcode]) + w.pack(arch, field, value), arch=arch) == value


@pytest.mark.parametrize(("arch", "expected"), [(w.X86_64, 0xF788), (PPC64, 0x1122)], ids=str)
def test_a_sized_load_is_unsigned_and_follows_the_byte_order(arch, expected):
    assert (
        result(code(w.breg(arch.sp), "deref_size", b"\2"), arch=arch, words=[0x112233445566F788]) == expected
    )


def test_arithmetic_wraps_at_the_target_word():
    assert result(code(0x7FFFFFFF, 1, "plus", 0, "lt"), arch=X86) == 1


def test_the_cfa_is_on_the_stack_at_the_start():
    assert result(code(8, "minus"), cfa=100) == 92


@pytest.mark.parametrize(
    ("items", "stop"),
    [
        ((), Stop.BAD_UNWIND_INFO),
        ((1, "plus"), Stop.BAD_UNWIND_INFO),
        ((1, 0, "div"), Stop.BAD_UNWIND_INFO),
        ((1, 0, "mod"), Stop.BAD_UNWIND_INFO),
        (("skip", b"\xfd\xff"), Stop.BAD_UNWIND_INFO),
        ((w.breg(7), "deref_size", b"\x09"), Stop.BAD_UNWIND_INFO),
        ((w.breg(7, -8), "deref"), Stop.BAD_UNWIND_INFO),
        ((w.breg(7, 9000), "deref"), Stop.DUMP_EXHAUSTED),
        ((w.breg(20), "nop"), Stop.NO_UNWIND_INFO),
    ],
)
def test_an_expression_that_cannot_be_finished_ends_the_stack(items, stop):
    with pytest.raises(StackEnds) as end:
        result(code(*items))
    assert end.value.stop is stop


@pytest.mark.parametrize("damaged", [b"\x9c", b"\x0c\1\2", b"\x2f\x01\0\x11\x05", b"\x2f\x70\0"])
def test_a_damaged_expression_is_a_format_error(damaged):
    with pytest.raises(FormatError):
        parse(damaged, w.X86_64, load=False)
