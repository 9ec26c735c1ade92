import os
import subprocess
import time
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyunwind
from pyunwind.binary.finding.finder import FileFinder
from pyunwind.binary.finding.host import Origin
from pyunwind.binary.jit.lookup import listed
from pyunwind.binary.jit.perf_map import PerfMap
from pyunwind.binary.mappings import Mappings
from pyunwind.errors import RecordingWarning
from support.perfwriter import PerfWriter
from support.tools import need

PID = 1 << 23
"""Above any real one."""
UNNAMED = "listed, but under several names"


def finder_with(root, *maps):
    (root / "tmp").mkdir()
    for pid, text in enumerate(maps, PID):
        (root / f"tmp/perf-{pid}.map").write_bytes(text)
    return FileFinder(root)


def names(jit, addresses):
    modules = [listed(Mappings(jit), address) for address in addresses]
    return [
        module and getattr(module.symbol(address), "name", UNNAMED)
        for module, address in zip(modules, addresses, strict=True)
    ]


@pytest.mark.parametrize(
    "text",
    [
        b"1000 10 JS:*run a.js:1\n2000 20 caf\xe9\n",
        b"\xef\xbb\xbf1000 10 JS:*run a.js:1\r\n\r\n2000 20 caf\xe9\r\n",
        b"1000 10 JS:*run a.js:1\r2000 20 caf\xe9",
        b"\n  1000\t10 JS:*run a.js:1 \t\n \n2000 20 caf\xe9  \n",
        b"0x0000000000001000 0x0000000000000010 JS:*run a.js:1\nnot a line\n0x2000 0x20 caf\xe9\n3000 1",
    ],
    ids=["plain", "crlf", "cr", "spaces", "jvm"],
)
def test_maps_as_runtimes_and_editors_write_them(text, tmp_path):
    addresses = [0xFFF, 0x1000, 0x100F, 0x1010, 0x201F, 0x3000, 2**64 - 1]
    found = names(finder_with(tmp_path, text).jit(PID), addresses)
    assert found == [None, "JS:*run a.js:1", "JS:*run a.js:1", None, "caf\\xe9", None, None]


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(0, 20), st.sampled_from("fgh"))))
def test_an_address_is_named_only_if_all_its_lines_agree(lines):
    jit = FileFinder().jit(PID)
    jit.listing = PerfMap("")
    jit.listing.add("".join(f"{start:x} {size:x} {name}\n" for start, size, name in lines).encode())
    given_to = [{name for start, size, name in lines if start <= at < start + size} for at in range(64)]
    assert names(jit, range(64)) == [UNNAMED if len(own) > 1 else min(own, default=None) for own in given_to]


def test_a_long_line_of_forks_keeps_the_ancestors_names(tmp_path):
    finder = finder_with(tmp_path, b"1000 10 inherited\n2000 10 old\n", b"2000 10 new\n")
    module = None
    for pid in range(PID, PID + 2000):
        module = finder.jit(pid, module)
    assert names(module, [0x1000, 0x2000]) == ["inherited", "new"]


def test_a_child_takes_no_memory_for_the_lines_that_it_does_not_hit(tmp_path):
    lines, children = 20_000, 200
    finder = finder_with(tmp_path, b"".join(b"%x 1 f%d\n" % (line, line) for line in range(lines)))
    assert names(parent := finder.jit(PID), [1]) == ["f1"]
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


def test_a_running_containers_map_is_found_by_its_own_root_and_pid():
    script = "mount -t tmpfs none /tmp; echo 1000 10 inside >/tmp/perf-1.map; echo ready; exec sleep 60"
    unshare = [need("unshare"), "--map-root-user", "--mount", "--pid", "--kill-child", "sh", "-ec", script]
    with subprocess.Popen(unshare, stdout=subprocess.PIPE) as outer:
        try:
            assert outer.stdout.readline() == b"ready\n"
            finder = FileFinder()
            finder.describe(Origin.here())
            inner = int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text())
            assert names(finder.jit(inner), [0x1000]) == ["inside"]
        finally:
            outer.kill()


def test_a_growing_map_is_followed_by_whole_lines(tmp_path):
    jit, path = finder_with(tmp_path).jit(PID), tmp_path / f"tmp/perf-{PID}.map"
    assert not jit.refresh()
    with path.open("wb", buffering=0) as file:
        file.write(b"1000 10 first\n2000 10 sec")
        assert jit.refresh()
        assert names(jit, [0x1000, 0x2000]) == ["first", None]
        assert not jit.refresh()
        file.write(b"ond\n1008 10 third\n")
        assert jit.refresh()
        assert names(jit, [0x1000, 0x1008, 0x1010, 0x2000]) == ["first", UNNAMED, "third", "second"]
    path.write_bytes(b"1000 10 of a map that was written anew, and is longer\n")
    assert jit.refresh()
    assert names(jit, [0x1000, 0x2000]) == ["of a map that was written anew, and is longer", None]


def leaves(folder, samples, *, prepare=lambda writer: None, **options):
    writer = PerfWriter()
    prepare(writer)
    writer.mmap(start=0x1000, size=0x9000, path="//anon", pid=PID, time=2)
    for moment, address in samples:
        writer.sample(pid=PID, time=moment, ip=address)
    writer.write(folder / "perf.data")
    with pyunwind.open(folder / "perf.data", **options) as recording:
        return [sample.frames[0].name for sample in recording]


def test_a_map_that_was_watched_names_a_reused_address_by_time(tmp_path):
    (saved := tmp_path / "[pyunwind]/pack").mkdir(parents=True)
    (saved / f"perf-{PID}.map").write_text("1000 10 old\n1000 10 new\n2000 10 late\n")
    (saved / f"perf-{PID}.times").write_text("pyunwind-times 1\n10 12\n20 12\n30 24\n80 24\n90 37\n")
    samples = [(5, 0x1000), (15, 0x1000), (25, 0x1000), (35, 0x1000), (40, 0x2000), (95, 0x1000)]
    assert leaves(tmp_path, samples, buildid_dir=tmp_path) == ["old", "old", None, "new", "late", "new"]


def test_a_map_older_than_its_process_is_not_used(tmp_path):
    def start_now(writer):
        # HEADER_CLOCK_DATA: version, clockid, the time of day, and the clock's own time then.
        writer.features[29] = writer.pack("IIQQ", 1, 1, time.time_ns(), 1)
        writer.comm(name="app", pid=PID, is_exec=True, time=1)

    finder_with(tmp_path, b"1000 10 f\n")
    assert leaves(tmp_path, [(5, 0x1000)], prepare=start_now, symfs=tmp_path) == ["f"]
    os.utime(tmp_path / f"tmp/perf-{PID}.map", (time.time() - 60,) * 2)
    with pytest.warns(RecordingWarning, match=rf"perf-{PID}.map is not used: it is older than process"):
        assert leaves(tmp_path, [(5, 0x1000)], prepare=start_now, symfs=tmp_path) == [None]


def test_the_map_names_code_from_a_file_that_is_not_elf(tmp_path):
    finder_with(tmp_path, b"20010 10 void [Lib] Lib.Type::Method()[PreJIT]\n")
    (tmp_path / "Lib.dll").write_bytes(b"MZ" + bytes(0x2000))

    def load(writer):
        writer.mmap(start=0x20000, size=0x1000, offset=0x1000, path="/Lib.dll", pid=PID, time=1)

    found = leaves(tmp_path, [(5, 0x20018), (6, 0x20020)], prepare=load, symfs=tmp_path)
    assert found == ["void [Lib] Lib.Type::Method()[PreJIT]", None]
