import re

import pytest

from pyunwind.arch import named
from pyunwind.backends.python import apply
from pyunwind.errors import FormatError
from pyunwind.tables.ehabi import decode
from support import cfiwriter as w
from support.cfiwriter import SIZE, STACK, START, TABLES_AT
from support.tools import run

ARM = named("arm")
SP, LR, PC = 13, 14, 15
# Each word points into the stack, so that it can become the stack pointer.
WORDS = [STACK + 0x100 + 8 * index for index in range(0x4000)]
FRAME = w.frame(arch=ARM, words=WORDS)


def word(address):
    return WORDS[(address - STACK) // 4]


def step(rule):
    """Return the return address and the registers that changed."""
    caller = apply(rule, FRAME)
    return caller.return_address, dict(caller.registers.items() - FRAME.registers.items())


@pytest.mark.parametrize(
    ("instructions", "rise"),
    {
        "00": 4,
        "3f": 256,
        "3f 41": 248,
        "b2 81 01": 0x204 + 4 * 129,
        "b3 12": 3 * 8 + 4,
        "ba": 3 * 8 + 4,
        "c8 12": 3 * 8,
        "c9 84": 5 * 8,
        "d7": 8 * 8,
        "c2": 3 * 8,
        "c6 21": 2 * 8,
        "c7 0b": 3 * 4,
        "b4 b5": 4,
        "00 b0 3f": 4,
        "97 02": FRAME.registers[7] - STACK + 12,
    }.items(),
)
def test_instructions_that_only_move_sp(instructions, rise):
    assert step(decode(bytes.fromhex(instructions))) == (FRAME.registers[LR], {SP: STACK + rise})


@pytest.mark.parametrize(
    ("instructions", "popped"),
    {
        "84 81": [4, 11, LR],
        "a2": [4, 5, 6],
        "a9": [4, 5, LR],
        "b1 09 a8": [0, 3, 4, LR],
        "88 00": [PC],
    }.items(),
)
def test_pops_go_up_from_the_lowest_register(instructions, popped):
    rule = decode(bytes.fromhex(instructions))
    changed = dict(zip(popped, WORDS, strict=False)) | {SP: STACK + 4 * len(popped)}
    assert step(rule) == (changed.get(PC) or changed.get(LR) or FRAME.registers[LR], changed)
    assert rule.signal == (PC in popped)


def test_a_popped_sp_takes_effect_after_its_instruction():
    new_sp = WORDS[0]
    changed = {LR: WORDS[1], 4: word(new_sp + 8), SP: new_sp + 12}
    assert step(decode(bytes.fromhex("86 00 01 a0"))) == (WORDS[1], changed)


def test_sp_from_a_register_means_its_popped_value():
    fp = FRAME.registers[11]
    changed = {11: word(fp - 12), 12: word(fp - 8), LR: word(fp - 4), SP: word(fp - 8)}
    assert step(decode(bytes.fromhex("9b 42 85 80 00 9c"))) == (word(fp - 4), changed)


@pytest.mark.parametrize(
    "instructions", ["9d", "9f", "b1 00", "b1 10", "b6", "c7 00", "ca", "d8", "84", "b2 80"]
)
def test_reserved_and_unfinished_instructions_are_format_errors(instructions):
    with pytest.raises(FormatError):
        decode(bytes.fromhex(instructions))


def exidx(contents, extab=()):
    """Functions of 16 bytes each. A content of None points at `extab`."""
    index = b""
    for number, content in enumerate(contents):
        at = TABLES_AT + 4 * len(extab) + len(index)
        pair = START + 16 * number - at & 0x7FFFFFFF, content or TABLES_AT - at - 4 & 0x7FFFFFFF
        index += w.pack(ARM, "II", *pair)
    sections = {".ARM.extab": w.pack(ARM, f"{len(extab)}I", *extab), ".ARM.exidx": index}
    return w.tables(w.image(arch=ARM, sections=sections, segment_types={".ARM.exidx": w.PT_ARM_EXIDX}))


@pytest.mark.parametrize(
    "extab",
    [
        [0x800102A8],
        [0x81010102, 0xA8B0B0B0],
        [0x82020000, 0x000000A8, 0xB0B0B0B0],
        [0x1234, 0x01000002, 0xA8B0B0B0],
    ],
    ids=["personality 0", "personality 1", "personality 2", "generic"],
)
def test_each_form_of_table_entry(extab):
    changed = {4: WORDS[5], LR: WORDS[6], SP: STACK + 28}
    assert step(exidx([None], extab).find(START).rule(START)) == (WORDS[6], changed)


def test_an_entry_ends_at_the_next_or_with_the_code_and_a_refusal_is_no_entry():
    tables = exidx([0x80A8B0B0, 1, 0x808000B0, 0x8000B0B0])
    found = [tables.find(START + distance) for distance in (-1, 15, 16, 32, SIZE - 1, SIZE)]
    assert [entry and entry.start for entry in found] == [None, START, None, None, START + 48, None]


@pytest.mark.parametrize("extab", [[0x83000000], [0x81FF0000], [0x1234, 0xFF000000]])
def test_a_damaged_table_entry_costs_only_its_function(extab):
    tables = exidx([None, 0x80A8B0B0], extab)
    with pytest.raises(FormatError):
        tables.find(START)
    assert tables.find(START + 16)


def act_out(descriptions):
    """Do what readelf says the instructions mean."""
    registers, vsp = {}, STACK
    for text in descriptions:
        if move := re.match(r"vsp = vsp ([-+]) (\d+)", text):
            vsp += int(move[1] + move[2])
        elif source := re.match(r"vsp = r(\d+)", text):
            vsp = (FRAME.registers | registers)[int(source[1])]
        elif text.startswith("pop {D"):
            numbers = re.findall(r"\d+", text)
            vsp += 8 * (int(numbers[-1]) - int(numbers[0]) + 1)
        elif text != "finish":
            for number in map(int, re.findall(r"r(\d+)", re.fullmatch(r"pop \{(.*)\}", text)[1])):
                registers[number], vsp = word(vsp), vsp + 4
            vsp = registers.pop(SP, vsp)
    return FRAME.registers | registers | {SP: vsp}


def test_every_entry_of_libc_is_as_readelf_has_it():
    path = run("arm-linux-gnueabihf-gcc", "-print-file-name=libc.so.6").stdout.strip()
    with open(path, "rb") as file:
        tables = w.tables(file.read())
    compared = 0
    for paragraph in re.split(r"\n(?=0x)", run("readelf", "-u", path).stdout)[1:]:
        start = int(re.match(r"\w+", paragraph)[0], 16)
        descriptions = re.findall(r"^  (?:0x\w\w )+ *(\S.*)", paragraph, re.MULTILINE)
        if "cantunwind" in paragraph:
            assert tables.find(start) is None
        elif descriptions:  # readelf shows a personality routine's only if it finds that routine's name.
            try:
                expected = act_out(descriptions)
            except IndexError:  # The frame is larger than our stack.
                continue
            assert apply(tables.find(start).rule(start), FRAME).registers == expected, paragraph
            compared += 1
    assert compared > 500
