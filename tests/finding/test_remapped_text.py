"""Which anonymous code is a copy of a file's text, made to have it in huge pages."""

from pathlib import Path

import pytest

import pyunwind
from support.perfwriter import USER, Attr, PerfWriter

MIB = 1 << 20
PROGRAM, LIBRARY = 0x400000, 0x7F0000000000
TEXTS = {
    "/bin/app": (PROGRAM, 5 * MIB),
    "/libbig.so": (LIBRARY, 5 * MIB),
    "/libsmall.so": (2 * LIBRARY, 8192),
}


@pytest.mark.parametrize(
    ("start", "size", "name", "owner"),
    [
        (PROGRAM + 2 * MIB, 2 * MIB, "//anon", "/bin/app"),
        (PROGRAM + 2 * MIB, 2 * MIB, "/anon_hugepage (deleted)", "/bin/app"),
        (PROGRAM, 6 * MIB, "/dev/hugepages/libhugetlbfs.tmp.x (deleted)", "/bin/app"),
        (LIBRARY, 4 * MIB, "//anon", "/libbig.so"),
        # A library may have been unloaded, and its place given to a runtime.
        (LIBRARY + 4096, MIB, "//anon", None),
        (2 * LIBRARY, 8192, "//anon", None),
        (PROGRAM + 8 * MIB, 2 * MIB, "//anon", None),
    ],
)
def test_code_over_a_text(start, size, name, owner):
    event = Attr(fields=frozenset({"ip", "tid", "time", "callchain"}), registers_mask=0, stack_request=0)
    perf = PerfWriter(events=[event])
    for path, (text, length) in TEXTS.items():
        perf.mmap(start=text, size=length, path=path, time=1)
    perf.mmap(start=start, size=size, path=name, time=2)
    perf.fork(pid=2, parent=1, time=3)
    perf.sample(pid=2, ip=start + 8, callchain=[USER, start + 8], time=4)
    with pyunwind.open(perf.write(Path("perf.data"))) as recording:
        ((frame,),) = (sample.frames for sample in recording)
    assert frame.module == owner if owner else frame.module not in TEXTS
