"""Print formats, with the text that C's printf and the kernel's helpers give."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyunwind.perfdata.tracepoints import TraceField, Tracepoint
from pyunwind.perfdata.tracing.printing import TracePrinter

FIELDS = (
    TraceField("ip", "unsigned long ip", 0, 8, False),
    TraceField("n", "int n", 8, 4, True),
    TraceField("name", "__data_loc char[] name", 12, 4, False),
    TraceField("mac", "u8 mac[4]", 16, 4, False),
)
RAW = struct.pack("<QiHH4B", 0x1010, -2, 20, 3, 10, 0, 0, 1) + b"hi\0"


def printed(print_format):
    tracepoint = Tracepoint("probe", "x", FIELDS, print_format, "little")
    return TracePrinter(tracepoint, lambda address: ("start", address - 0x1000)).text(RAW)


@pytest.mark.parametrize(
    ("print_format", "text"),
    [
        (r'"(%lx) n=%d name=\"%s\"", REC->ip, REC->n, __get_str(name)', '(1010) n=-2 name="hi"'),
        (
            '"%u %hhx %#o %#x %5d|%-5d|%05d%%", REC->n, REC->n, 8, 0, 1, 2, 3',
            "4294967294 fe 010 0     1|2    |00003%",
        ),
        ('"%pS %ps %p %p", (void *)REC->ip, REC->ip, REC->ip, ((void *)0)', "start+0x10 start 0x1010 (nil)"),
        ('"%d %d", 1 + 2 * 3 << 1 | 1, REC->n < 0 ? (u8)REC->n : 0', "15 254"),
        ('"%.*s" " %pI4 %d", 1, __get_str(name), REC->mac, REC->mac[0]', "h 10.0.0.1 10"),
        ('"%s", __print_flags(REC->ip, "|", {0x10, "A"}, {1, "B"})', "A|0x1000"),
        ('"%s %s", __print_symbolic(REC->n, {-2, "ENOENT"}), __print_hex(REC->mac, 2)', "ENOENT 0a 00"),
        ('"%*d|%*s|%.*s", -3, 1, -3, __get_str(name), REC->n, __get_str(name)', "1  |hi |hi"),
        ('"%s", only_the_kernel_has(REC->n)', "ip=4112 n=-2 name=hi mac=0a000001"),
    ],
)
def test_text(print_format, text):
    assert printed(print_format) == text


def test_a_huge_negative_width_and_an_unfinished_string_take_no_time():
    assert len(printed('"%*d", -(1 << 40), 1')) <= 1024
    assert printed('"' + r"\"" * 200_000 + "x").startswith("ip=4112")


PIECES = [
    '"%s%*d"',
    '"%pI6"',
    "REC->n",
    "REC->mac",
    "__print_flags",
    "__get_str",
    "sizeof",
    "9" * 30,
    *"(){}[],?:/<-~a1",
]


@given(st.lists(st.sampled_from(PIECES), max_size=14))
def test_any_format_prints_something_short(pieces):
    assert len(printed(" ".join(pieces))) < 4096
