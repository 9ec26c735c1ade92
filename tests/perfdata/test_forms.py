"""However a recording is stored, its samples come out whole and in time order."""

import gc
import gzip
import os
import random
import threading
from contextlib import nullcontext

import pytest

from pyunwind.engine.workers import Worker
from pyunwind.errors import Error, RecordingWarning
from pyunwind.perfdata import streams, windows
from support.perfwriter import Attr, PerfWriter, zstd
from support.reading import open_data, rows_of, samples

pytestmark = pytest.mark.filterwarnings("error")
TIMES = list(range(1, 601))


def recording(*, rounds=True, **options):
    """Three CPUs are drained in turn, each a little later than the one before. A stack tells its time."""
    perf = PerfWriter(events=[Attr(stack_request=32)], **options)
    chooser = random.Random(1)
    cpus = {time: chooser.randrange(3) for time in TIMES}
    for start in range(-20, 620, 20):
        for cpu in range(3):
            for time in range(start + 7 * cpu, start + 7 * cpu + 20):
                if cpus.get(time) == cpu:
                    perf.sample(time=time, stack=b"%d" % time)
        if rounds:
            perf.round()
    return perf


def check(rows):
    assert [(row.time, row.stack) for row in rows] == [(time, b"%d" % time) for time in TIMES]


@pytest.mark.parametrize("byte_order", ["little", "big"])
@pytest.mark.parametrize("rounds", [True, False])
@pytest.mark.parametrize("compression", [None, 81, 83])
@pytest.mark.parametrize("pipe", [False, True])
def test_every_form_gives_the_same(tmp_path, small_batches, byte_order, rounds, compression, pipe):
    perf = recording(rounds=rounds, byte_order=byte_order)
    if compression:
        perf.compress(kind=compression, piece=156)
    check(samples(perf.write(tmp_path / "perf.data", pipe=pipe)))
    check(samples(perf.bytes(pipe=pipe)))


def test_a_stream_without_rounds_passes_through_a_window_smaller_than_itself(small_batches, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_BYTES", 16384)
    data = recording(rounds=False).bytes(pipe=True)
    assert len(data) > 3 * windows.WINDOW_BYTES
    check(samples(data))


def test_a_plain_record_may_come_amid_a_compressed_one():
    perf = recording(rounds=False)
    perf.compress(piece=50)
    for at in range(len(perf.records), 0, -1):
        perf.records.insert(at, perf.pack("IHHQ", 200, 0, 16, 0))
    check(samples(perf.bytes()))


@pytest.mark.parametrize("compressed", [False, True])
def test_the_files_of_a_directory_are_merged(tmp_path, small_batches, monkeypatch, compressed):
    monkeypatch.setattr(windows, "WINDOW_BYTES", 32768)
    perf, parts = PerfWriter(events=[Attr(stack_request=32)]), []
    for times in (TIMES[::2], TIMES[1:100:2], [], TIMES[101::2]):
        for time in times:
            perf.sample(time=time, stack=b"%d" % time)
        if compressed:
            perf.compress(piece=300)
        parts.append(perf.records)
        perf.records = []
    perf.comm(name="app")
    rows = samples(perf.write_directory(tmp_path / "perf.data", parts=parts))
    check(rows)
    assert {row.comm for row in rows} == {"app"}


def test_a_fifo_is_read_once(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    feeder = threading.Thread(target=recording().write, args=[fifo], kwargs={"pipe": True})
    feeder.start()
    with open_data(fifo) as data:
        assert (data.rereadable, data.size, data.header.machine) == (False, None, "x86_64")
        check([row for batch in data.batches() for row in rows_of(data, batch)])
        with pytest.raises(Error, match="only once"):
            next(data.batches())
    feeder.join()


@pytest.mark.parametrize("compressed", [False, True])
def test_shards_take_turns_even_when_read_at_the_same_time(tmp_path, small_batches, compressed):
    perf = recording()
    if compressed:
        perf.compress(piece=104)
    with open_data(perf.write(tmp_path / "perf.data")) as data:
        whole = [batch.time.tolist() for batch in data.batches()]
        shards = [data.batches(Worker(k, 3).claims) for k in range(3)]
        assert len(whole) > 6
        assert [next(shards[turn % 3]).time.tolist() for turn in range(len(whole))] == whole
        assert [list(shard) for shard in shards] == [[], [], []]


@pytest.mark.parametrize("pipe", [False, True])
@pytest.mark.parametrize("largest_payload", [600, 1 << 20])
def test_unknown_things_and_trace_payloads_are_passed_over(small_batches, monkeypatch, pipe, largest_payload):
    monkeypatch.setattr(streams, "MAX_STREAMED_PAYLOAD", largest_payload)
    perf = recording()
    perf.features[200] = b"from the future!"
    lookalikes = perf.records[-5] * 40
    perf.record(kind=71, body=perf.pack("Q32x", len(lookalikes)), payload=lookalikes)
    perf.record(kind=50, body=bytes(24))
    perf.record(kind=0x8001, body=bytes(24))
    perf.records[300:300] = [perf.records.pop() for _ in range(3)]
    is_skipped = pipe and largest_payload < len(lookalikes)
    with pytest.warns(RecordingWarning, match="hardware trace") if is_skipped else nullcontext():
        check(samples(perf.bytes(pipe=pipe)))


def test_without_times_on_mappings_the_order_of_the_file_counts():
    perf = PerfWriter(events=[Attr(flags=set())])
    for time, name in ((9, "first"), (3, "second")):
        perf.comm(name=name)
        perf.sample(time=time)
    assert [(row.time, row.comm) for row in samples(perf.bytes())] == [(9, "first"), (3, "second")]


def test_closing_leaves_no_descriptor_and_no_dangling_batch(tmp_path):
    path = recording().write(tmp_path / "perf.data")
    gc.collect()  # Earlier tests may have left files to it.
    before = len(os.listdir("/proc/self/fd"))
    with open_data(path) as data:
        (batch,) = data.batches()
    assert batch.data[batch.stack_at[0]] == ord("1")
    del batch
    assert len(os.listdir("/proc/self/fd")) == before


@pytest.mark.parametrize("pipe", [False, True])
@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_a_recording_that_is_compressed_whole_is_read_as_it_is(tmp_path, compress, pipe):
    plain = recording().bytes(pipe=pipe)
    # Parallel compressors write several members.
    (path := tmp_path / "any name").write_bytes(compress(plain[:999]) + compress(plain[999:]))
    check(samples(path.read_bytes()))
    with open_data(path) as data:
        for _ in range(2):
            check([row for batch in data.batches() for row in rows_of(data, batch)])


def test_damage_to_a_gzipped_recording_is_named():
    packed = gzip.compress(recording().bytes(pipe=True), compresslevel=0)
    with pytest.warns(RecordingWarning, match="cut short"):
        assert 0 < len(samples(packed[: len(packed) // 2])) < len(TIMES)
    with pytest.raises(Error, match="compressed data is damaged"):
        samples(packed[:-8] + bytes(8))
    with pytest.raises(Error, match=r"not a perf\.data file"):
        samples(gzip.compress(packed))
