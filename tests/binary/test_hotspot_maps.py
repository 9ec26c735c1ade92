"""The JVM's map is of one moment, and samples of earlier code must not get its names."""

import io
import os
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyunwind
from pyunwind.binary.jit import sightings
from pyunwind.errors import RecordingWarning
from pyunwind.perfdata import order
from support.perfwriter import PerfWriter

PID, SECOND = 1 << 23, 10**9
STUBS, QUICK, OPTIMISED = 0x1000_0000, 0x1010_0000, 0x1800_0000
"""The heaps of the code cache."""
FREED = QUICK + 0x200
LINES = {
    STUBS: "Interpreter",
    QUICK: "void A.late()",
    QUICK + 0x400: "void A.b()",
    OPTIMISED: "int A.hot(int)",
}
RUN = [(1, QUICK), (1, STUBS), (1, OPTIMISED), (2, FREED), (2.1, QUICK), (3, QUICK), (4, OPTIMISED)]
ALL_NAMES = [LINES.get(address) for _, address in RUN]
SURE_NAMES = [None, "Interpreter", "int A.hot(int)", None, None, "void A.late()", "int A.hot(int)"]


def map_text(line="0x%016x 0x%016x %s\n"):
    return "".join(line % (start, 0x100, name) for start, name in LINES.items())


def recorded(folder, run=RUN, text=None, written_at=100):
    """Times are in seconds from when the process began, which was an hour ago."""
    (folder / "tmp").mkdir()
    (path := folder / f"tmp/perf-{PID}.map").write_bytes((text or map_text()).encode())
    began = int(time.time()) - 3600
    os.utime(path, (began + written_at,) * 2)
    writer = PerfWriter()
    # HEADER_CLOCK_DATA: version, clockid, the time of day, and the clock's own time then.
    writer.features[29] = writer.pack("IIQQ", 1, 1, began * SECOND, 1)
    writer.mmap(start=STUBS, size=0x1000_0000, path="//anon", pid=PID, time=1)
    for moment, address in run:
        writer.sample(pid=PID, time=int(moment * SECOND), ip=address)
        writer.round()
    return writer


def leaves(folder, writer, **options):
    with pyunwind.open(writer.write(folder / "perf.data"), symfs=folder, **options) as recording:
        return [sample.frames[0].name for sample in recording]


@pytest.mark.parametrize("text", [map_text(), "\ufeff\r\n" + map_text("0x%x 0x%x %s\r\n\r\n")])
@pytest.mark.parametrize("batch_records", [1, 100])
def test_methods_near_freed_code_have_no_names_while_it_runs(text, batch_records, tmp_path, monkeypatch):
    monkeypatch.setattr(order, "BATCH_RECORDS", batch_records)
    with pytest.warns(RecordingWarning, match="-XX:-MethodFlushing"):
        assert leaves(tmp_path, recorded(tmp_path, text=text)) == SURE_NAMES


def test_a_pipe_gives_the_same(tmp_path):
    source = io.BytesIO(recorded(tmp_path).bytes(pipe=True))
    with pytest.warns(RecordingWarning), pyunwind.open(source, symfs=tmp_path) as recording:
        assert [sample.frames[0].name for sample in recording] == SURE_NAMES


def test_a_selection_does_not_hide_the_freed_code(tmp_path):
    with pytest.warns(RecordingWarning):
        assert leaves(tmp_path, recorded(tmp_path), time=(None, SECOND + 1)) == SURE_NAMES[:3]


def test_the_doctor_names_the_flags(tmp_path):
    path = recorded(tmp_path).write(tmp_path / "perf.data")
    with pytest.warns(RecordingWarning), pyunwind.open(path, symfs=tmp_path) as recording:
        assert "Run java with -XX:-MethodFlushing -Xnoclassgc" in str(recording.diagnose())


def test_the_map_can_be_trusted_all_the_same(tmp_path):
    assert leaves(tmp_path, recorded(tmp_path), trust_changed=True) == ALL_NAMES


def test_an_agents_map_may_lack_stubs(tmp_path):
    assert leaves(tmp_path, recorded(tmp_path, text=map_text("%x %x %s\n"))) == ALL_NAMES


def test_code_that_is_newer_than_the_map_casts_no_doubt(tmp_path):
    assert leaves(tmp_path, recorded(tmp_path, written_at=-10)) == ALL_NAMES


def test_a_saved_map_is_dated_by_when_it_was_seen(tmp_path):
    (saved := tmp_path / "[pyunwind]/pack").mkdir(parents=True)
    (saved / f"perf-{PID}.map").write_text(map_text())
    (saved / f"perf-{PID}.times").write_text(f"pyunwind-times 1\n5 {len(map_text())}\n")
    assert leaves(tmp_path, recorded(tmp_path), buildid_dir=tmp_path) == ALL_NAMES


def test_code_that_is_compiled_as_the_jvm_exits_casts_no_doubt(tmp_path):
    run = [(1, QUICK), (3.99, FREED), (4, QUICK)]
    assert leaves(tmp_path, recorded(tmp_path, run)) == ["void A.late()", None, "void A.late()"]


@given(st.lists(st.lists(st.tuples(st.integers(-1, 2), st.integers(-3, 3), st.integers(0, 99)), max_size=9)))
def test_sightings_keep_the_last_time_of_each_address(batches):
    seen = sightings.Sightings()
    for batch in batches:
        seen.add(*np.array(batch, np.int64).reshape(-1, 3).T)
        seen.of(0)
    rows = sorted(row for batch in batches for row in batch)
    for pid in range(-1, 3):
        pcs, times = seen.of(pid)
        assert dict(zip(pcs, times, strict=True)) == {pc: when for own, pc, when in rows if own == pid}
