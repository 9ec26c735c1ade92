import ctypes
import gc
import io
import os
import pickle
import shutil
import sys
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import pyunwind
from pyunwind import Stop
from support.known import DEMO, DEMO_SYSROOT
from support.perfwriter import Attr, PerfWriter
from support.tools import PYUNWIND, cli, run


def demo(source=DEMO, **options):
    return pyunwind.open(source, symfs=DEMO_SYSROOT, **options)


def test_every_public_name_is_documented():
    for name in pyunwind.__all__:
        assert getattr(pyunwind, name).__doc__, name


def test_importing_changes_nothing_in_the_program():
    check = (
        "import gc, os, sys, threading; before = (gc.get_threshold(), dict(os.environ)); import pyunwind;"
        f"assert 'numpy' not in sys.modules; pyunwind.open({str(DEMO)!r}).profile();"
        "assert before == (gc.get_threshold(), dict(os.environ)) and threading.active_count() == 1;"
        "print('same')"
    )
    assert run(PYUNWIND[0], "-c", check).stdout == "same\n"


def test_a_file_can_be_read_again_and_its_samples_pickled():
    with demo() as recording:
        first, second = list(recording), list(recording)
    copy = pickle.loads(pickle.dumps(first))
    assert first == second == copy
    assert [(f.file, f.line) for f in copy[-1].frames] == [(f.file, f.line) for f in first[-1].frames]
    with pytest.raises(pyunwind.Error, match="closed"):
        list(recording)


@pytest.mark.parametrize("archive", ["pack", "tar"])
def test_unpacked_files_last_for_as_long_as_a_frame_may_need_them(archive, tmp_path, monkeypatch):
    if archive == "pack":
        cli("pack", DEMO, "--symfs", DEMO_SYSROOT, "-o", tmp_path / "pack")
        options = {"source": tmp_path / "pack"}
    else:
        options = {"source": DEMO, "symfs": shutil.make_archive(tmp_path / "root", "tar", DEMO_SYSROOT)}
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    with pyunwind.open(**options) as recording:
        recording.profile()
    assert not any(scratch.iterdir())
    with pyunwind.open(**options) as recording:
        frame = next(frame for sample in recording for frame in sample.frames if frame.name == "main")
    del recording
    assert frame.file.endswith("wordcount.c")
    del frame
    gc.collect()
    assert not any(scratch.iterdir())


def test_a_stream_gives_what_its_file_gives():
    with demo() as from_file, demo(io.BytesIO(DEMO.read_bytes())) as from_stream:
        assert list(from_stream) == list(from_file)


@pytest.mark.parametrize("piled_frames", [0, 1 << 30])
@pytest.mark.parametrize("lines", [True, False])
def test_a_profile_counts_what_the_samples_say(known, lines, piled_frames, monkeypatch):
    monkeypatch.setattr("pyunwind.profiles.aggregate.PILED_FRAMES", piled_frames)
    with pyunwind.open(known) as recording:
        samples = [s for s in recording if s.comm == "known" and all(f.name for f in s.frames)]
        folded = recording.profile(lines=lines, threads=lines).folded()
    expected = Counter(
        ";".join(
            ["known", *[f"[{s.stop}]"] * (s.stop is not Stop.COMPLETE), *(f.name for f in s.frames[::-1])]
        )
        for s in samples
        if s.stop is not Stop.NO_USER_REGISTERS
    )
    assert len(expected) > 10
    assert {stack: folded.get(stack) for stack in expected} == expected


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_data_frames_take_the_columns_as_they_are(known, frame_type):
    with pyunwind.open(known) as recording:
        samples, frames = map(frame_type, recording.columns(lines=True))
        objects = list(recording)
    assert list(zip(samples["tid"], samples["comm"], samples["stop"], strict=True)) == [
        (s.tid, s.comm, s.stop) for s in objects
    ]
    fields = ("sample", "depth", "address", "name", "inlined", "method", "line")
    assert list(zip(*(frames[field] for field in fields), strict=True)) == [
        (number, depth, f.address, f.name or "", f.inlined, f.method, f.line or 0)
        for number, sample in enumerate(objects)
        for depth, f in enumerate(sample.frames)
    ]
    assert str(frames["name"].dtype).lower() in ("str", "string", "object")
    assert frame_type is pd.DataFrame or frames["name"].dtype == pl.String


def test_a_selection_that_leaves_nothing_is_empty_not_an_error():
    with demo(pids=[99999]) as recording, pytest.warns(pyunwind.RecordingWarning, match="no sample"):
        assert list(recording) == []
        assert recording.profile().folded() == {}
        assert len(recording.columns().frames["name"]) == 0
        assert recording.diagnose()["samples"] == 0


@pytest.mark.parametrize("selection", [{"pids": ["12"]}, {"time": (1.5, 2.5)}])
def test_a_selection_in_the_wrong_type_is_refused(selection):
    with pytest.raises(pyunwind.Error, match="not an integer"):
        demo(**selection)


def dask_executor():
    from dask.distributed import Client, LocalCluster

    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        yield client.get_executor()


def standard_executor(pool):
    with pool:
        yield pool


@pytest.mark.parametrize(
    "executors",
    [
        lambda: [None],
        lambda: standard_executor(ThreadPoolExecutor(3)),
        lambda: standard_executor(ProcessPoolExecutor(2, get_context("spawn"))),
        dask_executor,
    ],
    ids=["none", "threads", "processes", "dask"],
)
def test_a_fleet_is_the_sum_of_its_recordings(executors):
    with demo() as recording:
        one = recording.profile().folded()
    for executor in executors():
        merged = pyunwind.profile([DEMO] * 5, executor=executor, symfs=DEMO_SYSROOT)
    assert merged.folded() == {stack: 5 * count for stack, count in one.items()}


@pytest.mark.parametrize("backend", ["libdw", "libunwind", "python"])
def test_separate_recordings_work_in_separate_threads(known, backend):
    start = threading.Barrier(4)

    def read(_):
        start.wait()
        with pyunwind.open(known, backend=backend, replay=False, comms=["known"], max_stack=12) as recording:
            return list(recording)

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(read, range(4))
    assert first
    assert others == [first] * 3


def test_many_recordings_leave_nothing_behind():
    # Resident memory swings by megabytes with what malloc keeps, so this counts what it has handed out.
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    fields = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    layout = {"_fields_": [(name, ctypes.c_size_t) for name in fields.split()]}
    mallinfo2.restype = type("Mallinfo2", (ctypes.Structure,), layout)

    def resources(count):
        for number in range(count):
            with demo(backend=("libdw", "libunwind", "python")[number % 3], max_stack=2) as recording:
                recording.profile() if number % 2 else list(recording)
        del recording
        while gc.collect():  # What a weak dictionary holds goes only in the round after its key.
            pass
        heap, maps = mallinfo2(), Path("/proc/self/maps").read_text().count("demo/")
        return len(os.listdir("/proc/self/fd")), maps, heap.uordblks + heap.hblkhd, sys.getallocatedblocks()

    descriptors, maps, heap, objects = resources(12)
    after = resources(count := 48)
    assert after[:2] == (descriptors, maps)
    assert after[2] - heap < count * 8192
    assert after[3] - objects < count * 50


def test_a_missing_binary_ends_the_stack_and_says_so(tmp_path):
    with pyunwind.open(shutil.copy(DEMO, tmp_path), symfs=tmp_path) as recording:
        samples = [sample for sample in recording if sample.frames[-1].kind is pyunwind.Kind.USER]
    assert samples
    assert all(s.stop is Stop.BINARY_MISSING and s.frames[-1].name is None for s in samples)


def test_jobs_lose_nothing_that_goes_to_a_file_in_memory(large):
    outputs = io.BytesIO(), io.BytesIO()
    for jobs, output in enumerate(outputs, 1):
        with demo(large, jobs=jobs) as recording:
            recording.inject(output)
    assert outputs[0].getvalue() == outputs[1].getvalue()


def test_one_path_and_one_shot_options_are_taken_as_meant():
    with demo() as recording:
        samples = list(recording)
    pids = {sample.pid for sample in samples}
    assert sum(pyunwind.profile(str(DEMO)).folded().values()) == len(samples)
    assert sum(pyunwind.profile([DEMO, DEMO], pids=iter(pids)).folded().values()) == 2 * len(samples)


def test_a_hybrid_cpus_kinds_of_core_make_one_profile():
    fields = {"identifier", "ip", "tid", "time"}
    perf = PerfWriter(events=[Attr(name=f"cpu_{kind}/cycles/P", fields=fields) for kind in ("atom", "core")])
    for time, event in enumerate([0, 1, 1]):
        perf.sample(time=time, event=event)
    for event, count in ((None, 3), ("cycles", 3), ("cpu_core/cycles/P", 2)):
        with pyunwind.open(io.BytesIO(perf.bytes()), event=event) as recording:
            assert sum(recording.profile().folded().values()) == count
