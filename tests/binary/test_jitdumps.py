import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyunwind
from pyunwind.binary.jit.jitdump import JitDump
from pyunwind.binary.jit.listing import NO_LAYER
from pyunwind.errors import RecordingWarning
from support.jitdump import JitDumpWriter
from support.perfwriter import PerfWriter

PID, MS = 1 << 23, 1_000_000
CODE = bytes(16)


def names_at(dump, samples, mapped_at=None):
    times, addresses = np.array(samples, np.int64).reshape(-1, 2).T
    listing = JitDump("", dump.data, mapped_at)
    moments = listing.moments(times, addresses)
    numbers = listing.layer_numbers(addresses, times * 0 if moments is None else moments)
    return [
        None if number == NO_LAYER else getattr(listing.layers[number].symbol(address), "name", None)
        for number, address in zip(numbers.tolist(), addresses.tolist(), strict=True)
    ]


@given(st.lists(st.tuples(st.integers(1, 24), st.integers(0, 12)), max_size=12), st.sampled_from("<>"))
def test_an_address_has_the_name_of_the_last_function_loaded_there(loads, order):
    dump, memory, expected = JitDumpWriter(order=order), {}, {}
    for time, (start, size) in enumerate(loads, 1):
        dump.load(name=f"f{time}", start=start, code=bytes(size), time=10 * time)
        memory |= dict.fromkeys(range(start, start + size), f"f{time}")
        expected |= {(10 * time + 5, address): memory.get(address) for address in range(40)}
    assert names_at(dump, list(expected)) == list(expected.values())


def test_a_moved_function_keeps_its_name():
    dump = JitDumpWriter()
    index = dump.load(name="f", start=0x1000, code=CODE, time=10)
    dump.move(index=index, old=0x1000, new=0x2000, size=len(CODE), time=20)
    dump.load(name="g", start=0x1000, code=CODE, time=30)
    assert names_at(dump, [(15, 0x1000), (15, 0x2000), (25, 0x2000), (35, 0x1000)]) == ["f", None, "f", "g"]


def reusing(**options):
    dump = JitDumpWriter(**options)
    dump.load(name="old", start=0x1000, code=CODE, time=1000 * MS)
    dump.load(name="new", start=0x1000, code=CODE, time=2000 * MS)
    dump.load(name="once", start=0x2000, code=CODE, time=2500 * MS)
    return dump


@pytest.mark.parametrize("ahead", [-900 * MS, 0, 86_400_000 * MS])
def test_times_of_another_clock_are_placed_by_when_the_file_was_mapped(ahead):
    def names(*samples):
        return names_at(reusing(), [(time * MS + ahead, at) for time, at in samples], 995 * MS + ahead)

    assert names((1900, 0x1000), (1999, 0x1000), (2020, 0x1000), (2400, 0x1000)) == ["old", None, None, "new"]
    # A sample in a function that was just loaded shows how far the clocks can be apart.
    assert names((1999, 0x1000), (2020, 0x1000), (2501, 0x2000)) == [None, "new", "once"]


@pytest.mark.parametrize(("flags", "mapped_at"), [(1, None), (0, 0)], ids=["cycles", "attached"])
def test_times_that_cannot_be_placed_name_no_reused_address(flags, mapped_at):
    samples = [(1500 * MS, 0x1000), (3000 * MS, 0x1000), (3000 * MS, 0x2000)]
    assert names_at(reusing(flags=flags), samples, mapped_at) == [None, None, "once"]


def test_a_file_that_is_cut_short_keeps_its_whole_records():
    dump = reusing()
    dump.data = dump.data[:-1]
    assert names_at(dump, [(3000 * MS, 0x1000), (3000 * MS, 0x2000)]) == ["new", None]


@pytest.mark.parametrize(("buffered", "lands_at"), [(50, 0), (130, 0), (130, 65), (200, 10)])
def test_a_forked_child_writes_its_copy_of_the_parents_buffer(buffered, lands_at):
    dump = JitDumpWriter()
    for number in range(1, 9):
        dump.load(name=f"f{number}", start=0x1000 * number, code=CODE, time=number)
        if number == 4:
            fork, copy = len(dump.data), dump.data[-buffered:]
    dump.data = dump.data[: fork + lands_at] + copy + dump.data[fork + lands_at :]
    names = names_at(dump, [(10, 0x1000 * number) for number in range(1, 9)])
    assert all(name in (f"f{number}", None) for number, name in enumerate(names, 1))
    assert (names[:3], names[-2:]) == (["f1", "f2", "f3"], ["f7", "f8"])


def test_a_file_that_grows_is_read_on_from_any_byte():
    data = reusing().data
    for length in range(40, len(data)):
        listing = JitDump("", data[:length], None)
        listing.read_on(data)
        assert [listing.name(row) for row in range(len(listing.ranges))] == ["old", "new", "once"]


def frames_of(folder, data, samples):
    (folder / "jit-7.dump").write_bytes(data)
    writer = PerfWriter()
    writer.mmap(start=0x1000, size=0x9000, path="//anon", pid=PID, time=1)
    writer.mmap(start=0x20000, size=0x1000, path="/jit-7.dump", pid=PID, time=999 * MS)
    for time, address in samples:
        writer.sample(pid=PID, time=time * MS, ip=address)
    writer.write(folder / "perf.data")
    with pyunwind.open(folder / "perf.data", symfs=folder) as recording:
        return [(frame.name, frame.file, frame.line) for sample in recording for frame in sample.frames]


@pytest.mark.parametrize(("pad", "shift"), [(0, 0), (0xDEADBEEF, 0x40)], ids=["specified", "v8"])
def test_a_recording_gets_names_and_lines_by_time(pad, shift, tmp_path):
    dump = JitDumpWriter(pad=pad)
    lines = [(shift + 2, b"a.js", 10), (shift + 8, b"\xff", 11)]
    dump.load(name="f", start=0x1000, code=CODE, time=1000 * MS, lines=lines)
    dump.load(name="g", start=0x1000, code=CODE, time=2000 * MS, lines=[(shift, b"b.js", 20)])
    assert frames_of(
        tmp_path, dump.data, [(1500, 0x1000), (1501, 0x1007), (1502, 0x1008), (3000, 0x1008)]
    ) == [
        ("f", None, None),
        ("f", "a.js", 10),
        ("f", "a.js", 11),
        ("g", "b.js", 20),
    ]


def test_a_file_of_something_else_is_reported(tmp_path):
    with pytest.warns(RecordingWarning, match="jit-7.dump is not used: not a jitdump"):
        assert frames_of(tmp_path, b"#!/bin/sh\n" * 9, [(1500, 0x1000)]) == [(None, None, None)]


@pytest.mark.parametrize(("cut", "names"), [(0, ["new", "once"]), (1, [None, "once, by the map"])])
def test_a_jitdump_that_breaks_off_gives_way_to_a_fuller_map(cut, names, tmp_path):
    (tmp_path / "tmp").mkdir()
    (tmp_path / f"tmp/perf-{PID}.map").write_text("1000 10 old\n1000 10 new\n2000 10 once, by the map\n")
    data = reusing().data
    frames = frames_of(tmp_path, data[: len(data) - cut], [(3000, 0x1000), (3001, 0x2000)])
    assert [name for name, _, _ in frames] == names
