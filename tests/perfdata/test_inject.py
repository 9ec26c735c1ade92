"""What a converted recording keeps, what it must not hold, and how it is put in place."""

import os

import pytest

from pyunwind.errors import Error
from pyunwind.outputs.perfdata import open_perf_data
from support.perfwriter import KERNEL, USER, Attr, PerfWriter
from support.reading import inject, open_data, samples

SECRET = b"hunter2!"


def recording():
    perf = PerfWriter(events=[Attr(registers_mask=1)], build_ids={"/app": "ab" * 20})
    perf.features[200] = b"from the future"
    perf.mmap(start=0x1000, size=0x1000, path="/app")
    perf.record(kind=200, body=b"odd size")
    perf.record(kind=201, body=b"odd")
    perf.record(kind=71, body=perf.pack("Q32x", 16), payload=b"a hardware trace")
    perf.sample(time=1, callchain=[KERNEL, 9], registers=[int.from_bytes(SECRET, "little")], stack=SECRET)
    return perf


def test_everything_is_kept_but_memory_and_registers(tmp_path):
    perf = recording()
    others = b"".join(perf.records[:-1])
    perf.features[27] = bytes(20)  # It says that there are compressed records.
    small = inject(perf.bytes(), tmp_path / "small.data")
    assert others in small.read_bytes()
    assert SECRET not in small.read_bytes()
    assert small.stat().st_mode & 0o777 == 0o600
    with open_data(small) as data:
        assert sorted(data.header.features) == [2, 3, 6, 12, 200]
        assert all(data.header.features[key] == perf.features[key] for key in (2, 3, 6, 200))
    assert [row.chain for row in samples(small)] == [[KERNEL, 9, USER, 0x1111, 0x2222]]


def test_a_sample_with_no_user_frames_gets_no_marker(tmp_path):
    assert samples(inject(recording().bytes(), tmp_path / "small.data", frames=()))[0].chain == [KERNEL, 9]


def test_a_stack_too_deep_for_a_record_keeps_its_leaf_end(tmp_path):
    (row,) = samples(inject(recording().bytes(), tmp_path / "small.data", frames=range(10000)))
    assert row.chain == [KERNEL, 9, USER, *range(len(row.chain) - 3)]
    assert 0xFFFF - 128 < 9 * len(row.chain) < 0xFFFF  # Each has an address and a method.


@pytest.mark.filterwarnings("error")
def test_a_recording_with_no_records_does_not_look_unfinished(tmp_path):
    assert samples(inject(PerfWriter().bytes(pipe=True), tmp_path / "small.data")) == []


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_the_input_is_never_overwritten(tmp_path, link):
    path = recording().write(tmp_path / "perf.data")
    link(path, tmp_path / "alias")
    with path.open("rb") as redirected:
        for source, output in ((path, path), (path, tmp_path / "alias"), (redirected, path)):
            with pytest.raises(Error, match="overwrite"):
                inject(source, output)
    assert path.read_bytes() == recording().bytes()


def test_nor_a_part_of_a_directory(tmp_path):
    path = PerfWriter().write_directory(tmp_path / "perf.data", parts=[recording().records])
    with pytest.raises(Error, match="overwrite"):
        inject(path, path / "data.0")


def test_an_interruption_leaves_the_old_output_and_nothing_else(tmp_path):
    (output := tmp_path / "small.data").write_bytes(b"old")
    with (
        pytest.raises(KeyboardInterrupt),
        open_data(recording().bytes()) as data,
        open_perf_data(data, output, None),
    ):
        raise KeyboardInterrupt
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"small.data": b"old"}
