import os
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyunwind.binary.finding.finder import FileFinder, Origin
from pyunwind.binary.jit import PerfMap
from pyunwind.errors import RecordingWarning
from support.modules import module_of, names

PID = 1 << 23
"""Above any real one."""


def finder_with(root, *maps):
    (root / "tmp").mkdir()
    for pid, text in enumerate(maps, PID):
        (root / f"tmp/perf-{pid}.map").write_bytes(text)
    return FileFinder(root)


@pytest.mark.parametrize(
    "text",
    [
        b"1000 10 JS:*run a.js:1\n2000 20 caf\xe9\n",
        b"\xef\xbb\xbf1000 10 JS:*run a.js:1\r\n\r\n2000 20 caf\xe9\r\n",
        b"0x0000000000001000 0x0000000000000010 JS:*run a.js:1\nnot a line\n0x2000 0x20 caf\xe9\n3000 1",
    ],
    ids=["plain", "crlf", "jvm"],
)
def test_maps_as_runtimes_write_them(text, tmp_path):
    found = names(finder_with(tmp_path, text).jit(PID), [0xFFF, 0x1000, 0x100F, 0x1010, 0x201F, 0x3000, -1])
    assert found == [None, "JS:*run a.js:1", "JS:*run a.js:1", None, "caf\\xe9", None, None]


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 20))))
def test_the_last_line_that_covers_an_address_wins(spans):
    text = "".join(f"{start:x} {size:x} f{line}\n" for line, (start, size) in enumerate(spans))
    memory = {at: f"f{line}" for line, (start, size) in enumerate(spans) for at in range(start, start + size)}
    assert names(module_of(PerfMap(text.encode())), range(64)) == [memory.get(at) for at in range(64)]


def test_a_long_line_of_forks_keeps_the_ancestors_names(tmp_path):
    finder = finder_with(tmp_path, b"1000 10 inherited\n2000 10 old\n", b"2000 10 new\n")
    module = None
    for pid in range(PID, PID + 2000):
        module = finder.jit(pid, module)
    assert names(module, [0x1000, 0x2000]) == ["inherited", "new"]


def test_a_child_takes_no_memory_for_the_lines_that_it_does_not_hit(tmp_path):
    lines, children = 20_000, 200
    finder = finder_with(tmp_path, b"".join(b"%x 1 f%d\n" % (line, line) for line in range(lines)))
    assert names(parent := finder.jit(PID), [0]) == ["f0"]
    tracemalloc.start()
    try:
        for child in range(1, children + 1):
            assert names(finder.jit(PID + child, parent), [child, lines]) == [f"f{child}", None]
        assert tracemalloc.get_traced_memory()[0] < lines * children
    finally:
        tracemalloc.stop()


def test_a_file_of_something_else_is_reported(tmp_path):
    with pytest.warns(RecordingWarning, match="START SIZE name"):
        assert names(finder_with(tmp_path, "1000 10 f\n".encode("utf-16")).jit(PID), [0x1000]) == [None]


def test_this_machines_map_is_not_used_for_another_machine():
    pid = PID + os.getpid()
    with open(f"/tmp/perf-{pid}.map", "x") as file:
        try:
            print("1000 10 local", file=file, flush=True)
            for origin, name in ((Origin.here(), "local"), (Origin(hostname="elsewhere"), None)):
                finder = FileFinder()
                finder.describe(origin)
                assert names(finder.jit(pid), [0x1000]) == [name]
        finally:
            os.unlink(file.name)
