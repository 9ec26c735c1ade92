"""Damage costs no sample before it, and gets one warning or one clear line."""

import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyunwind.errors import Error, RecordingWarning
from pyunwind.perfdata import streams
from support.perfwriter import Attr, PerfWriter
from support.reading import open_data, samples


def recording(count=10, **options):
    perf = PerfWriter(events=[Attr(stack_request=16, registers_mask=1, **options)])
    for time in range(1, count + 1):
        perf.sample(time=time, callchain=[7], registers=[8], stack=b"s")
    return perf


def times_with_warning(source, match):
    with pytest.warns(RecordingWarning, match=match) as caught:
        rows = samples(source)
    assert len(caught) == 1
    return [row.time for row in rows]


@pytest.mark.parametrize("form", ["file", "killed", "pipe file", "pipe"])
@pytest.mark.parametrize("into", [1, 8, 50])
def test_a_cut_leaves_the_whole_samples(tmp_path, form, into):
    perf = recording()
    data = perf.bytes(pipe="pipe" in form, killed=form == "killed")
    data = data[: data.index(perf.records[6]) + into]
    (path := tmp_path / "perf.data").write_bytes(data)
    assert times_with_warning(data if form == "pipe" else path, "cut short|killed") == [1, 2, 3, 4, 5, 6]


def test_a_cut_in_the_features_leaves_every_sample():
    assert len(times_with_warning(recording().bytes()[:-5], "cut short")) == 10


def test_half_a_compressed_record_gives_its_whole_blocks():
    perf = recording()
    perf.compress(kind=81, piece=len(perf.records[0]))
    blocks, perf.records = b"".join(record[8:] for record in perf.records), []
    perf.record(kind=81, body=blocks)
    assert times_with_warning(perf.bytes(killed=True)[:-3], "killed") == list(range(1, 10))


def test_a_file_that_grows_gives_what_was_there(tmp_path):
    perf = recording()
    path = perf.write(tmp_path / "perf.data", killed=True)
    with open_data(path) as data, path.open("ab", buffering=0) as file, pytest.warns(match="still writing"):
        file.write(perf.records[0])
        assert sum(map(len, data.batches())) == 10


@pytest.mark.parametrize("compressed", [False, True])
def test_a_record_of_size_zero_ends_the_reading(compressed):
    perf = recording()
    perf.records[3] = bytes(len(perf.records[3]))
    if compressed:
        perf.compress()
    assert times_with_warning(perf.bytes(), "damaged") == [1, 2, 3]


@pytest.mark.parametrize("kind", [66, 71])
def test_a_record_too_short_for_the_size_of_its_payload(kind):
    perf = recording(2)
    perf.record(kind=kind)
    assert times_with_warning(perf.bytes(pipe=True), "damaged") == [1, 2]


def test_a_group_has_no_more_members_than_there_are_events():
    perf = recording(0, fields={"time", "read"}, read_format={"id", "group"})
    perf.sample(time=1, counters=[(0, 1)])
    perf.sample(time=2, counters=[(0, value) for value in range(2, 2000)])
    assert times_with_warning(perf.bytes(), "some of its records") == [1]


@pytest.mark.parametrize("value", [2**16, 2**61, 2**64 - 1])
@pytest.mark.parametrize("word", {"chain length": 5, "abi": 7, "dump size": 9, "valid size": 12}.values())
def test_a_length_that_does_not_fit_costs_only_its_sample(word, value):
    perf = recording(4)
    record = perf.records[1]
    perf.records[1] = record[: 8 * word] + perf.pack("Q", value) + record[8 * word + 8 :]
    assert times_with_warning(perf.bytes(), "some of its records") == [1, 3, 4]


def test_whichever_pass_meets_a_damaged_record_warns_of_it(tmp_path, small_batches):
    perf = recording(38)
    perf.records[-1] = perf.records[-1][:-8] + perf.pack("Q", 999)
    with (
        open_data(perf.write(tmp_path / "perf.data")) as data,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        assert [len(batch) for batch in data.batches(lambda number: number == 0)] == [19]
        assert not caught
        assert [len(batch) for batch in data.batches(lambda number: number == 1, warns=False)] == [18]
        assert len(caught) == 1


def test_a_decompression_bomb_is_given_up(monkeypatch):
    monkeypatch.setattr(streams, "MAX_DECOMPRESSED_BYTES", 1 << 20)
    perf = recording(2)
    for _ in range(100):
        perf.record(kind=200, body=bytes(60000))
    perf.compress(piece=1 << 30)
    assert times_with_warning(perf.bytes(), "more than 1 MiB") == [1, 2]


@pytest.mark.parametrize(("read_format", "lost"), [(set(), 14), ({"lost"}, 7)])
def test_lost_samples_are_counted_once(read_format, lost):
    perf = recording(read_format=read_format)
    perf.lost(count=3)
    perf.lost(count=4)
    perf.side_record(kind=13, body=perf.pack("Q", 7))
    with open_data(perf.bytes()) as data, pytest.warns(match=f"{lost} samples were lost"):
        list(data.batches())
    assert data.lost == lost


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\x7fELF" + bytes(200), "not a perf.data"),
        (b"PERFFILE" + bytes(200), "older"),
        (b"PERFILE2" + bytes(20), "cut short"),
        (b"PERFILE2" + b"\xff" * 200, "damaged header"),
        (b"PERFILE2\x10" + bytes(7), "no events"),
        (None, "No such file"),
    ],
)
def test_what_is_no_recording_gets_one_line_that_names_it(tmp_path, content, message):
    if content is not None:
        (tmp_path / "x.data").write_bytes(content)
    with pytest.raises(Error, match=rf"^\S*x.data: .*{message}.*$"):
        open_data(tmp_path / "x.data")


def test_a_directory_that_is_no_recording(tmp_path):
    with pytest.raises(Error, match="a directory"):
        open_data(tmp_path)


@pytest.mark.filterwarnings("ignore::pyunwind.errors.RecordingWarning")
@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 255)), max_size=6), st.booleans())
def test_changed_bytes_cost_no_sample_before_them(changes, pipe):
    perf = recording()
    perf.mmap(start=0x1000, size=0x1000, path="/bin/app", time=11)
    perf.sample(time=12)
    data = bytearray(perf.bytes(pipe=pipe))
    first = data.index(perf.records[8])
    for at, value in changes:
        data[min(first + at, len(data) - 1)] = value
    assert set(range(1, 9)) <= {row.time for row in samples(bytes(data))}
