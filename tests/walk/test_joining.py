"""`--join-stacks` on stacks that are known by construction."""

import gc
import io
import struct
import tracemalloc

import pytest

import pyunwind
from pyunwind import Method, Stop
from pyunwind.engine import joiner
from pyunwind.perfdata import order
from support import capped, cfiwriter
from support.perfwriter import Attr, PerfWriter
from support.tools import cli

pytestmark = pytest.mark.filterwarnings("ignore::pyunwind.errors.RecordingWarning")
TOP, DUMP = 0x7FFF_0000_0000, 32
CODE = capped.BASE + cfiwriter.START


def recording(folder, chains, *, threads=None, variables=None):
    """Each chain is call sites, outermost first. A frame is one word, and a dump holds four.

    `variables` has a word for each sample, which lies above its outermost frame.
    """
    (folder / "app").write_bytes(capped.binary())
    perf = PerfWriter(events=[Attr(registers_mask=1 << capped.SP | 1 << capped.IP, stack_request=DUMP)])
    capped.map_binary(perf, "/app")
    for time, chain in enumerate(chains, 1):
        stack = struct.pack(f"<{len(chain) + 1}Q", *(CODE + site for site in reversed(chain)), 0)
        tid = threads[time - 1] if threads else 1
        dump = (stack + struct.pack("<Q", variables[time - 1] if variables else 0))[:DUMP]
        perf.sample(ip=CODE, tid=tid, time=time, registers=[TOP - len(stack), CODE], stack=dump)
        perf.round()
    return perf


def read(source, folder, **options):
    with pyunwind.open(source, symfs=folder, **{"join_stacks": True} | options) as opened:
        return list(opened)


def joined(folder, chains, *, threads=None, **options):
    return read(recording(folder, chains, threads=threads).write(folder / "perf.data"), folder, **options)


def sites(sample):
    return [frame.address + 1 - CODE for frame in reversed(sample.frames[1:])]


SHORT, MIDDLE, DEEP = [1, 2, 3], [1, 2, 3, 4, 5], [1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("replay", [True, False])
def test_witnesses_that_are_short_themselves_lead_on_to_the_root(replay, tmp_path):
    chains = [SHORT, MIDDLE, DEEP, MIDDLE, SHORT]
    samples = joined(tmp_path, chains, replay=replay)
    assert list(map(sites, samples)) == chains
    assert [sample.stop for sample in samples] == [Stop.COMPLETE, *[Stop.JOINED] * 3, Stop.COMPLETE]
    assert [frame.method is Method.JOINED for frame in samples[2].frames] == [False] * 5 + [True] * 4


def test_it_is_off_unless_asked_for(tmp_path):
    path = recording(tmp_path, [SHORT, MIDDLE, SHORT]).write(tmp_path / "perf.data")
    assert "[stack dump exhausted]" in cli("fold", path, "--symfs", tmp_path).stdout
    folded = cli("fold", path, "--symfs", tmp_path, "--join-stacks").stdout
    assert "[joined]" in folded and "exhausted" not in folded


@pytest.mark.parametrize(
    ("chains", "threads"),
    [
        pytest.param([SHORT, MIDDLE], None, id="no witness after"),
        pytest.param([[1], MIDDLE, SHORT], None, id="no witness before"),
        pytest.param([SHORT, MIDDLE, [9, 2, 3]], None, id="witnesses disagree"),
        pytest.param([SHORT, MIDDLE, SHORT, [9, 2, 3]], None, id="a later one disagrees"),
        pytest.param([SHORT, MIDDLE, SHORT], [1, 2, 1], id="another thread"),
    ],
)
def test_doubtful_evidence_joins_nothing(chains, threads, tmp_path):
    sample = joined(tmp_path, chains, threads=threads)[1]
    assert (sites(sample), sample.stop) == (MIDDLE[1:], Stop.DUMP_EXHAUSTED)


@pytest.mark.parametrize(("variables", "stop"), [([7, 7, 7], Stop.JOINED), ([7, 7, 8], Stop.DUMP_EXHAUSTED)])
def test_a_change_in_the_outer_frames_shows_that_the_thread_was_back_there(variables, stop, tmp_path):
    perf = recording(tmp_path, [[1, 2], MIDDLE, [1, 2]], variables=variables)
    assert read(perf.write(tmp_path / "perf.data"), tmp_path)[1].stop is stop


def test_the_depth_limit_holds(tmp_path):
    sample = joined(tmp_path, [SHORT, MIDDLE, DEEP, MIDDLE, SHORT], max_stack=7)[2]
    assert (sites(sample), sample.stop) == (DEEP[2:], Stop.DEPTH_LIMIT)


def test_a_stream_is_joined_across_batches_and_stays_readable(tmp_path, monkeypatch):
    monkeypatch.setattr(order, "BATCH_RECORDS", 8)
    monkeypatch.setattr(joiner, "WITNESS_BYTES", 4 << 20)
    chains = [SHORT, MIDDLE, DEEP, MIDDLE] * 100 + [SHORT]
    stream, stored = io.BytesIO(recording(tmp_path, chains).bytes(pipe=True)), tmp_path / "stored.data"
    with pyunwind.open(stream, symfs=tmp_path, join_stacks=True) as opened:
        opened.inject(stored)
    samples = read(stored, tmp_path, join_stacks=False)
    assert list(map(sites, samples)) == chains
    assert [sample.time for sample in samples] == list(range(1, len(chains) + 1))
    assert {(sample.stop, sample.frames[-1].method) for sample in samples[2::4]} == {
        (Stop.JOINED, Method.JOINED)
    }


@pytest.mark.parametrize("batch_records", [8, 1000])
def test_witnesses_count_within_a_reach_whatever_the_batches(batch_records, tmp_path, monkeypatch):
    monkeypatch.setattr(order, "BATCH_RECORDS", batch_records)
    monkeypatch.setattr(joiner, "_LEAST_BATCH_BYTES", 0)
    monkeypatch.setattr(joiner, "WITNESS_BYTES", 30_000)  # About 25 of these samples.
    near, far = [SHORT, *[MIDDLE] * 20, SHORT], [*[MIDDLE] * 60, [9, 2, 3]]
    stops = [sample.stop for sample in joined(tmp_path, near + far)]
    assert stops[1:21] == [Stop.JOINED] * 20
    assert stops[22:-1] == [Stop.DUMP_EXHAUSTED] * 60


def test_memory_does_not_grow_with_the_recording(tmp_path, monkeypatch):
    monkeypatch.setattr(order, "BATCH_RECORDS", 400)
    monkeypatch.setattr(joiner, "WITNESS_BYTES", 2 << 20)

    def peak(repeats):
        path = recording(tmp_path, [SHORT, MIDDLE, DEEP, MIDDLE] * repeats).write(tmp_path / "perf.data")
        with pyunwind.open(path, symfs=tmp_path, join_stacks=True) as opened:
            gc.disable()  # A cycle would keep each stretch's tables until a collection.
            tracemalloc.start()
            try:
                assert sum(sample.stop is Stop.JOINED for sample in opened) > 2 * repeats
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()
                gc.enable()

    peak(10)  # Imports count too.
    assert peak(2000) < 1.3 * peak(500)
