"""Each sample sees its process as it was at that moment."""

import gc
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyunwind.binary.finding.finder import FileFinder
from pyunwind.binary.mappings import Mapping
from pyunwind.binary.module import Module
from pyunwind.perfdata import processes
from support.perfwriter import PerfWriter
from support.reading import open_data, rows_of, samples

PAGE = 0x1000
pids = st.integers(1, 4)
steps = st.one_of(
    st.tuples(
        st.just("mmap"),
        pids,
        st.integers(0, 8),
        st.integers(1, 4),
        st.sampled_from(["/a", "/b", "//anon", "/data", "[stack]"]),
    ),
    st.tuples(st.just("fork"), pids, pids),
    st.tuples(st.sampled_from(["exec", "comm", "sample", "sample"]), pids),
)


def pages_of(space):
    found = {page: space.find(page * PAGE) for page in range(12)}
    return {
        page: (item.module.path, item.offset + page * PAGE - item.start) if item.module else "code"
        for page, item in found.items()
        if item
    }


@given(st.lists(steps, min_size=20, max_size=80), st.randoms(use_true_random=True), st.integers(0, 4))
def test_random_histories_match_a_model_of_pages(small_batches, monkeypatch, history, random, most_pending):
    monkeypatch.setattr(processes, "MOST_PENDING", most_pending)
    perf, expected, in_rounds = PerfWriter(), {}, random.random() < 0.5
    memory, names, stacks = {pid: {} for pid in range(1, 5)}, {}, {}
    for time, (step, pid, *details) in enumerate(history, 1):
        if step == "mmap":
            first, count, path = details
            where = {"start": first * PAGE, "size": count * PAGE, "offset": time % 2 * PAGE}
            is_code = path not in ("/data", "[stack]")
            perf.mmap(pid=pid, time=time, path=path, executable=is_code, **where)
            if path == "[stack]":
                stacks[pid] = (first + count) * PAGE
            for i in range(count):
                memory[pid].pop(first + i, None)
                if is_code:
                    memory[pid][first + i] = (
                        "code" if path == "//anon" else (path, where["offset"] + i * PAGE)
                    )
        elif step == "fork" and details[0] != pid:
            perf.fork(pid=pid, parent=details[0], time=time)
            memory[pid], names[pid] = dict(memory[details[0]]), names.get(details[0])
            stacks[pid] = stacks.get(details[0], 0) if memory[pid] else 0
        elif step in ("exec", "comm"):
            names[pid] = f"name{time}"
            perf.comm(pid=pid, name=names[pid], is_exec=step == "exec", time=time)
            if step == "exec":
                memory[pid], stacks[pid] = {}, 0
        elif step == "sample":
            perf.sample(pid=pid, time=time)
            expected[time] = (names.get(pid) or f":{pid}", dict(memory[pid]), stacks.get(pid, 0))
        if in_rounds:
            perf.round()
    if not in_rounds:
        random.shuffle(perf.records)
    # Each of three workers skips the batches of the others.
    shares, rows = [random.randrange(3) for _ in history], []
    for worker in range(3):
        with open_data(perf.bytes()) as data:
            batches = data.batches(lambda number, worker=worker: shares[number] == worker)
            rows += [row for batch in batches for row in rows_of(data, batch)]
    assert len(rows) == len(expected)
    assert {row.time: (row.comm, pages_of(row.space), row.stack_end) for row in rows} == expected


def test_data_replaces_code_that_was_inherited_from_an_earlier_batch(small_batches):
    perf = PerfWriter()
    perf.mmap(pid=1, start=0, size=2 * PAGE, path="/a")
    for time in range(1, 100):
        perf.sample(time=time)
    perf.fork(time=100, pid=2, parent=1)
    perf.mmap(time=101, pid=2, start=0, size=PAGE, path="/data", executable=False)
    perf.sample(time=102, pid=2)
    assert pages_of(samples(perf.bytes())[-1].space) == {1: ("/a", PAGE)}


@pytest.mark.parametrize(("code_time", "left"), [(1, {}), (3, {1: ("/a", 0)})])
def test_data_replaces_only_the_code_that_was_mapped_before_it(code_time, left):
    perf = PerfWriter()
    perf.mmap(time=code_time, start=PAGE, size=PAGE, path="/a")
    perf.mmap(time=2, start=0, size=3 * PAGE, path="/a", executable=False)
    perf.sample(time=4)
    assert pages_of(samples(perf.bytes())[0].space) == left


def test_mappings_that_differ_only_in_their_file_get_different_modules():
    perf = PerfWriter()
    files = [
        {"path": "/a"},
        {"path": "/b"},
        {"path": "/a", "build_id": "01"},
        {"path": "/a", "inode": (1, 1, 7, 0)},
    ]
    for number, file in enumerate(files * 2):
        perf.mmap(start=number * PAGE, size=PAGE, **file)
    perf.sample(time=1)
    modules = [item.module for item in samples(perf.bytes())[0].space.items]
    assert len(set(modules)) == 4
    assert modules[:4] == modules[4:]


def test_a_process_that_is_never_sampled_gathers_no_changes():
    state, module = processes.Processes(FileFinder()), Module("first")
    state.map(1, Mapping(PAGE, 2 * PAGE, 0, Module("program")))
    state.map(1, Mapping(0, PAGE, 0, module))
    first = weakref.ref(module)
    del module
    for _ in range(processes.MOST_PENDING):
        state.map(1, Mapping(0, PAGE, 0, None))
    assert first() is None


def test_records_with_time_zero_keep_their_order():
    perf = PerfWriter()
    perf.sample(time=5)
    for number in range(100):
        perf.mmap(start=0, size=PAGE, path=f"/{number}")
    assert pages_of(samples(perf.bytes())[0].space) == {0: ("/99", 0)}


def test_changes_that_touch_no_code_make_no_new_mappings():
    perf = PerfWriter()
    perf.mmap(start=0, size=4 * PAGE, path="//anon")
    perf.sample(time=1)
    perf.mmap(time=2, start=PAGE, size=PAGE, path="[anon:jit]")
    perf.mmap(time=2, start=8 * PAGE, size=PAGE, path="[stack]", executable=False)
    perf.sample(time=3)
    before, after = samples(perf.bytes())
    assert before.space is after.space
    assert (before.stack_end, after.stack_end) == (0, 9 * PAGE)


def test_threads_share_mappings_and_outlive_the_main_one(monkeypatch):
    monkeypatch.setattr(processes, "REMEMBERED_EXITS", 0)
    perf = PerfWriter()
    perf.comm(pid=1, name="app")
    perf.fork(time=1, pid=1, tid=2, parent=1)
    perf.mmap(time=2, pid=1, start=0, size=PAGE, path="/a")
    perf.exit(time=3, pid=1)
    perf.sample(time=4, pid=1, tid=2)
    perf.sample(time=5, pid=0, tid=0)
    worker, idle = samples(perf.bytes())
    assert (worker.comm, worker.ppid, pages_of(worker.space)) == ("app", 1, {0: ("/a", 0)})
    assert idle.comm == "swapper"


def test_forgetting_an_exited_process_spares_the_next_with_its_pid(monkeypatch):
    monkeypatch.setattr(processes, "REMEMBERED_EXITS", 1)
    perf = PerfWriter()
    for pid in (1, 2, 3):
        perf.comm(pid=pid, name=f"p{pid}")
        perf.mmap(pid=pid, start=0, size=PAGE, path=f"/p{pid}")
    perf.exit(time=1, pid=2)
    perf.sample(time=2, pid=2)
    perf.fork(time=3, pid=2, parent=1)
    perf.exit(time=4, pid=3)
    perf.sample(time=5, pid=2)
    assert [(row.comm, pages_of(row.space)[0][0]) for row in samples(perf.bytes())] == [
        ("p2", "/p2"),
        ("p1", "/p1"),
    ]


def test_a_process_that_was_already_running_does_not_inherit_mappings():
    perf = PerfWriter()
    perf.mmap(pid=1, start=0, size=PAGE, path="/shell")
    perf.fork(pid=2, parent=1, made_up=True)
    perf.sample(pid=2, time=1)
    assert pages_of(samples(perf.bytes())[0].space) == {}


def test_exited_processes_are_freed(small_batches, monkeypatch):
    monkeypatch.setattr(processes, "REMEMBERED_EXITS", 2)
    perf = PerfWriter()
    for pid in range(2, 200):
        perf.fork(time=pid, pid=pid, parent=1)
        perf.sample(time=pid, pid=pid)
        perf.exit(time=pid, pid=pid)
    alive, most = weakref.WeakSet(), 0
    with open_data(perf.bytes()) as data:
        for batch in data.batches():
            alive.update(batch.spaces)
            gc.collect(0)
            most = max(most, len(alive))
    assert 0 < most < 40


@pytest.mark.parametrize("byte_order", ["little", "big"])
@pytest.mark.parametrize("pipe", [False, True])
def test_build_ids_come_from_the_mapping_or_else_the_header(byte_order, pipe):
    table = {
        "/a": "aa" * 16,
        "/b": "bb" * 20,
        "[vdso]": "64" * 20,
        "[vdso32]": "32" * 20,
        "[kernel.kallsyms]": "cc",
    }
    perf = PerfWriter(byte_order=byte_order, build_ids=table)
    perf.mmap(pid=-1, start=2**64 - 2**30, size=PAGE, path="[kernel.kallsyms]_text")
    perf.mmap(start=0, size=PAGE, path="/a")
    perf.mmap(start=PAGE, size=PAGE, path="/b", build_id="0123456789abcdef")
    perf.mmap(start=2**31, size=PAGE, path="[vdso]")
    perf.mmap(start=2**40, size=PAGE, path="[vdso]")
    perf.sample(time=1)
    (row,) = samples(perf.bytes(pipe=pipe))
    assert [item.module.build_id for item in row.space.items] == [
        "aa" * 16,
        "0123456789abcdef",
        "32" * 20,
        "64" * 20,
    ]
    module, offset = row.kernel.locate(2**64 - 2**30 + 5)
    assert (module.build_id, offset) == ("cc", 2**64 - 2**30 + 5)


def test_a_bpf_program_is_named_by_its_record():
    perf = PerfWriter()
    perf.side_record(kind=17, body=perf.pack("QIHH", 2**63, 64, 1, 0) + b"bpf_prog_1234_filter\0")
    perf.sample(time=1)
    with open_data(perf.bytes()) as data:
        (row,) = rows_of(data, next(data.batches()))
    module, offset = row.kernel.locate(2**63 + 8)
    assert module.symbols([offset])[0][:2] == ("bpf_prog_1234_filter", 2**63)


def test_kernel_code_that_reuses_an_address_is_named_by_time():
    perf = PerfWriter()
    for time, (name, flags) in enumerate([(b"first", 0), (b"first", 1), (b"second", 0), (b"second", 1)]):
        perf.side_record(
            kind=17, body=perf.pack("QIHH", 2**63, 64, 1, flags) + name + b"\0", time=2 * time + 1
        )
        perf.sample(time=2 * time + 2)
    for time, name in ((10, "[ext4]"), (20, "[xfs]")):
        perf.mmap(pid=-1, start=2**63, size=PAGE, path=name, time=time)
        perf.sample(time=time + 1)
    found = [row.kernel.find(2**63 + 8) for row in samples(perf.bytes())]
    assert [one and one.module.path for one in found] == ["first", None, "second", None, "[ext4]", "[xfs]"]
