"""The formats in the tracing data name the bytes of raw samples."""

import pytest

from support.perfwriter import Attr, PerfWriter
from support.reading import open_data

FORMAT = b"""name: open
ID: 42
format:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;

\tfield:short result;\toffset:2;\tsize:2;\tsigned:1;
\tfield:char comm[TASK_COMM_LEN];\toffset:4;\tsize:4;\tsigned:0;
\tfield:__data_loc char[] path;\toffset:8;\tsize:4;\tsigned:0;
\tfield:__rel_loc char[] mode;\toffset:12;\tsize:4;\tsigned:0;
\tfield:u8 address[4];\toffset:16;\tsize:4;\tsigned:0;
\tfield:const char *user;\toffset:20;\tsize:4;\tsigned:0;

print fmt: "%s", __get_str(path)
"""


def tracing_data(perf):
    head = b"\x17\x08Dtracing0.6\0" + perf.pack("BBI", perf.byte_order == "big", 8, 4096)
    head += b"".join(name + perf.pack("Q", 2) + b".." for name in (b"header_page\0", b"header_event\0"))
    return head + perf.pack("II", 0, 1) + b"fs\0" + perf.pack("IQ", 1, len(FORMAT)) + FORMAT


@pytest.mark.parametrize("byte_order", ["little", "big"])
@pytest.mark.parametrize("pipe", [False, True])
def test_each_kind_of_field(byte_order, pipe):
    perf = PerfWriter(events=[Attr(name=None, type=2, config=42)], byte_order=byte_order)
    section = tracing_data(perf)
    perf.round()
    if pipe:
        perf.record(kind=66, body=perf.pack("I4x", len(section)), payload=section)
        perf.records.reverse()
    else:
        perf.features[1] = section
    with open_data(perf.bytes(pipe=pipe)) as data:
        (event,) = data.header.events
    raw = perf.pack("Hh4sII4sI", 42, -2, b"sh\0x", 3 << 16 | 24, 2 << 16 | 11, b"\x7f\0\0\1", 5) + b"/a\0r\0"
    assert event.name == "fs:open"
    assert event.tracepoint.decode(raw) == {
        "common_type": 42,
        "result": -2,
        "comm": "sh",
        "path": "/a",
        "mode": "r",
        "address": b"\x7f\0\0\1",
        "user": 5,
    }


def test_tracing_data_that_is_cut_short_costs_only_the_format():
    perf = PerfWriter(events=[Attr(name="fs:open", type=2, config=42)])
    perf.features[1] = tracing_data(perf)[:-10]
    with open_data(perf.bytes(pipe=True)) as data:
        assert [(event.name, event.tracepoint) for event in data.header.events] == [("fs:open", None)]
