"""Order holds however long a round is, also where records cannot wait in the file."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyunwind.columnar.zstd import zstd_library
from pyunwind.errors import RecordingWarning
from pyunwind.perfdata import sorting, streams, windows
from support.capped import BASE, binary, capped, map_binary, sample
from support.perfwriter import DEFERRED, KERNEL, USER, Attr, PerfWriter
from support.reading import samples


@pytest.fixture
def small_window(small_batches, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_BYTES", 8192)
    monkeypatch.setattr(streams, "_PIECE_BYTES", 500)
    for name, value in (
        ("RUN_BYTES", 4000),
        ("BLOCK_BYTES", 300),
        ("BLOCKS_PER_MERGE", 3),
        ("FILE_BYTES", 999),
    ):
        monkeypatch.setattr(sorting, name, value)


def drained_in_turn(chance, *, rounds, per_round, marks=True, ticks=1):
    """Return three CPUs' samples, with ips that count them as written, and their order in time."""
    perf, written = PerfWriter(events=[Attr(fields={"ip", "tid", "time"})]), []
    for first in range(0, rounds * per_round, per_round):
        cpus = {time: chance.randrange(3) for time in range(first, first + per_round)}
        for time in sorted(cpus, key=cpus.get):
            perf.sample(time=time // ticks + 1, ip=len(written))
            written.append(time // ticks)
        if marks:
            perf.round()
    return perf, sorted(range(len(written)), key=written.__getitem__)


@settings(max_examples=25)
@given(
    st.integers(0, 999),
    st.sampled_from([30, 150, 700]),
    st.booleans(),
    st.booleans(),
    st.sampled_from([1, 40]),
)
def test_rounds_of_any_length_come_out_in_order(small_window, seed, per_round, marks, compressed, ticks):
    options = {"rounds": 3, "per_round": per_round, "marks": marks, "ticks": ticks}
    perf, expected = drained_in_turn(random.Random(seed), **options)
    if compressed:
        perf.compress(piece=320)
    assert [row.ip for row in samples(perf.bytes(pipe=True))] == expected


def test_a_pipe_that_is_cut_short_in_a_long_round_keeps_its_whole_samples(small_window):
    perf, expected = drained_in_turn(random.Random(1), rounds=1, per_round=900, marks=False)
    with pytest.warns(RecordingWarning, match="cut short"):
        rows = samples(perf.bytes(pipe=True)[:-5])
    assert [row.ip for row in rows] == [ip for ip in expected if ip != 899]


def test_deferred_frames_are_found_in_long_rounds(small_window):
    perf = PerfWriter(
        events=[Attr(fields={"tid", "time", "callchain"}, flags={"sample_id_all", "defer_callchain"})]
    )
    for time in range(1, 600, 2):
        perf.sample(time=time, callchain=[KERNEL, 1, DEFERRED, time])
    for time in range(1, 600, 2):
        perf.deferred(time=time + 1, cookie=time, callchain=[time])
    assert [row.chain for row in samples(perf.bytes(pipe=True))] == [
        [KERNEL, 1, USER, t] for t in range(1, 600, 2)
    ]


def test_a_round_larger_than_memory_names_the_library_that_was_loaded(tmp_path):
    perf = PerfWriter(events=[Attr(registers_mask=3 << 7, stack_request=65000)])
    for turn in range(3000):
        sample(perf, BASE + 0x1000, time=2 * turn + 2)
        perf.records += perf.records[-1:] * (1 + turn % 2)
    for turn in range(3000):  # Another CPU has all the mappings.
        map_binary(perf, "/" + "ab"[turn % 2], time=2 * turn + 1)
    for name in "ab":
        (tmp_path / name).write_bytes(binary())
    compressor = zstd_library().ZstdCompressor(1)
    records, perf.records, perf.features[27] = perf.records, [], bytes(20)
    for record in records:
        perf.record(kind=81, body=compressor.compress(record, compressor.FLUSH_BLOCK))
    assert sum(map(len, records)) > 450 << 20
    done = capped("fold", "-j1", perf.write(tmp_path / "perf.data"), "--symfs", tmp_path, mebibytes=400)
    assert done.stdout.splitlines() == [":1;a+0x1000 3000", ":1;b+0x1000 4500"]
