"""A sample in generated code, at the instructions where the top of the stack misleads."""

import struct
from typing import NamedTuple

import pytest

from pyunwind.arch import named
from pyunwind.arch.x86.abi import RBP, RCX, RDI, RSP
from pyunwind.backends.base import FrameState
from pyunwind.backends.python import apply
from pyunwind.binary.jit.hotspot_map import UNKNOWN_METHOD
from pyunwind.binary.mappings import Mapping, Mappings
from pyunwind.rule import Rule
from pyunwind.walk.runtimes import jit
from pyunwind.walk.runtimes.jit import jit_rule
from support.code import Generated

ARCH, R10, START = named("x86_64"), 10, 0x7000
SP, CALLERS_FRAME = 0x10000, 0x10100
CALLER, CALLERS_CALLER, STALE = 0x4444, 0x5555, 0x6666
OBJECT, FUNCTION, CALLERS_FUNCTION = (0x1234_0000_0001 + 8 * n for n in range(3))
RECORD = [CALLERS_FRAME, CALLER]
JS_FRAME = [2, FUNCTION, OBJECT, *RECORD]
JAVA = "int Shapes.leaf(int)"


class Moment(NamedTuple):
    name: str
    size: int
    offset: int
    stack: list
    registers: dict = {}  # noqa: RUF012
    sp: int = SP


DECIDED = {
    "V8 checks its code before the prologue": Moment("JS:*f", 400, 8, [CALLER, OBJECT], {RCX: START}),
    "V8 has pushed the frame pointer": Moment("JS:*f", 400, 15, RECORD, {RCX: START}),
    "V8 has an old return address in a new slot": Moment(
        "JS:*f", 400, 25, [STALE, *JS_FRAME], {RCX: START, RDI: FUNCTION, RBP: SP + 32}
    ),
    "V8 has one there in a loop": Moment("JS:*f", 400, 160, [STALE, *JS_FRAME], {RCX: 9999, RBP: SP + 32}),
    "V8 has an old record there": Moment("JS:*f", 400, 160, [SP + 40, STALE, *JS_FRAME], {RBP: SP + 40}),
    "V8 has taken the frame down": Moment("JS:*f", 160, 94, [CALLER, OBJECT, 5 << 32], {RCX: 2}),
    "V8 drops extra arguments": Moment("JS:*f", 160, 99, [OBJECT, 0, 0], {RCX: 3, R10: CALLER}),
    "V8 has taken down a frame that it entered in a loop": Moment(
        "JS:o*f", 160, 94, [CALLER, OBJECT, 5 << 32], {RCX: 2}
    ),
    "the same in the middle tier, whose leaves are longer": Moment(
        "JS:o+'f", 280, 200, [CALLER, OBJECT, 5 << 32], {8: 2}
    ),
    "baseline code has no frame yet": Moment("JS:^f", 64, 15, [CALLER, OBJECT]),
    "the interpreter has no frame yet": Moment("JS:~f", 888, 100, [CALLER, OBJECT]),
    "HotSpot has touched the stack": Moment(JAVA, 400, 7, [CALLER], sp=SP + 8),
    "HotSpot has lowered sp": Moment(JAVA, 64, 7, [0, STALE, 0, CALLER]),
    "HotSpot has stored the frame pointer": Moment(JAVA, 64, 44, [0, STALE, *RECORD]),
    "HotSpot has copied sp": Moment(JAVA, 64, 15, [0, STALE, *RECORD], {RBP: SP}),
    "HotSpot has an old record on top": Moment(JAVA, 400, 200, [SP + 16, STALE, *RECORD], {RBP: SP + 16}),
}
UNDECIDED = {
    "an epilogue, or the traces of a call": Moment("JS:*f", 400, 200, [STALE, OBJECT, 0], {RCX: 2}),
    "an epilogue after a call of the caller": Moment(
        "JS:*f", 400, 200, [CALLER, OBJECT, 0], {RCX: 2, RDI: CALLERS_FUNCTION}
    ),
    "a popped return address, or a callee's": Moment("JS:*f", 400, 200, [OBJECT], {RCX: 3, R10: STALE}),
    "a late entry, or an old return address": Moment(JAVA, 400, 39, [0, 0, 0, STALE]),
}


def caller_at(moment):
    below = struct.pack(f"<{len(moment.stack)}Q", *moment.stack).ljust(CALLERS_FRAME - moment.sp - 16, b"\0")
    dump = below + struct.pack("<4Q", CALLERS_FUNCTION, OBJECT, 0, CALLERS_CALLER)
    registers = dict.fromkeys(range(16), 0) | {RSP: moment.sp, RBP: CALLERS_FRAME} | moment.registers
    frame = FrameState(ARCH, registers, dump, moment.sp)
    module = Generated(name=moment.name, start=START, size=moment.size)
    mappings = Mappings(module).after([Mapping(0x4000, 0x8000, 0, None)])
    way = jit_rule(ARCH, module, START + moment.offset, True)
    rule = way if isinstance(way, Rule) else way.rule_for(START + moment.offset, frame, mappings)
    return rule and apply(rule, frame)


@pytest.mark.parametrize("moment", DECIDED)
def test_the_caller_is_neither_skipped_nor_made_up(moment):
    return_address, registers = caller_at(DECIDED[moment])
    assert (return_address, registers[RBP]) == (CALLER, CALLERS_FRAME)


@pytest.mark.parametrize("moment", [name for name in DECIDED if name.startswith("HotSpot")])
def test_a_method_whose_entry_is_not_known_has_its_caller_or_none(moment, monkeypatch):
    monkeypatch.setattr(jit, "is_method", lambda _: True)
    known = DECIDED[moment]
    found = caller_at(known._replace(name=UNKNOWN_METHOD, size=0x1000, offset=known.offset + 0x400))
    is_certain = moment == "HotSpot has touched the stack"
    assert (found and found[0]) == (CALLER if is_certain else None)


@pytest.mark.parametrize("moment", UNDECIDED)
def test_the_stack_ends_where_two_states_look_alike(moment):
    assert caller_at(UNDECIDED[moment]) is None
