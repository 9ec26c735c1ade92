"""Large but honest input. Each cap is below what a cost that grows with the square would take."""

import re
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyunwind
from pyunwind.binary.mappings import NO_CODE, Mapping, Mappings
from pyunwind.binary.module import Module
from pyunwind.perfdata import order, rounds
from support.capped import BASE, binary, capped, map_binary, sample, writer
from support.reading import open_data


def fold(perf, folder, **caps):
    done = capped("fold", "-j1", perf.write(folder / "perf.data"), "--symfs", folder, **caps)
    return {stack: int(count) for stack, count in (line.rsplit(" ", 1) for line in done.stdout.splitlines())}


def test_5000_files_each_sampled_as_it_is_loaded_need_few_descriptors(tmp_path):
    perf, data = writer(), binary()
    for number in range(5000):
        (tmp_path / f"{number}.so").write_bytes(data)
        pc = map_binary(perf, f"/{number}.so", base=BASE + (number << 20), time=2 * number)
        sample(perf, pc, pc + 5, time=2 * number + 1)
    expected = {f":1;{number}.so+0x1000;{number}.so+0x1000": 1 for number in range(5000)}
    assert fold(perf, tmp_path, files=256, mebibytes=300) == expected


@pytest.mark.parametrize("replay", [True, False])
def test_a_sample_does_not_see_a_file_that_is_loaded_after_it(tmp_path, replay):
    (tmp_path / "app").write_bytes(binary())
    perf = writer()
    pc = map_binary(perf, "/app")
    sample(perf, pc, pc + 0x10005, time=1)
    map_binary(perf, "/app", base=BASE + 0x10000, time=2)
    sample(perf, pc, pc + 0x10005, time=3)
    with pyunwind.open(perf.write(tmp_path / "perf.data"), symfs=tmp_path, replay=replay) as recording:
        assert [len(row.frames) for row in recording] == [1, 2]


@patch("pyunwind.binary.mappings.PAGE_ENTRIES", 3)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 12), st.integers(1, 3), st.booleans())))
def test_states_of_mappings_do_not_change_each_other(changes):
    copies = [(Mappings(Module("jit")), {})]
    for parent, start, size, is_code in changes:
        mappings, model = copies[-1 if parent > 30 else parent % len(copies)]
        module = Module("code") if is_code else None
        mappings = mappings.after([Mapping(start, start + size, 0, module or NO_CODE)])
        copies.append((mappings, model | dict.fromkeys(range(start, start + size), module)))
    for mappings, model in copies:
        mapped = {address: module for address, module in model.items() if module}
        assert {at: found.module for at in range(16) if (found := mappings.find(at))} == mapped
        assert {at: item.module for item in mappings.items for at in range(*item[:2])} == mapped
        assert mappings.end == max(mapped, default=-1) + 1


def test_200000_short_processes_leave_nothing_behind(tmp_path):
    (tmp_path / "cc").write_bytes(binary())
    perf = writer()
    map_binary(perf, "/cc")
    for pid in range(2, 200_002):
        perf.fork(pid=pid, parent=1, time=pid)
        perf.comm(pid=pid, name="cc", is_exec=True, time=pid)
        pc = map_binary(perf, "/cc", base=BASE + (pid << 20), pid=pid, time=pid)
        sample(perf, pc, pc + 5, pid=pid, time=pid)
        perf.exit(pid=pid, time=pid)
        if pid % 100 == 0:
            perf.round()
    assert fold(perf, tmp_path, mebibytes=300, cpu_seconds=120) == {"cc;cc+0x1000;cc+0x1000": 200_000}


def test_a_million_generated_functions(tmp_path):
    (tmp_path / "tmp").mkdir()
    lines = (f"{BASE + 64 * number:x} 40 f{number}\n" for number in range(1_000_000))
    (tmp_path / "tmp/perf-1.map").write_text("".join(lines))
    perf = writer()
    for number in range(0, 1_000_000, 999):
        sample(perf, BASE + 64 * number + 63)
    names = {stack.rpartition(";")[2] for stack in fold(perf, tmp_path, mebibytes=350)}
    assert names == {f"f{number}" for number in range(0, 1_000_000, 999)}


def test_without_rounds_the_last_record_can_be_the_oldest(tmp_path):
    (tmp_path / "app").write_bytes(binary())
    perf = writer()
    sample(perf, BASE + 0x1000, BASE + 0x1005, time=2)
    perf.records *= 500_000
    map_binary(perf, "/app", time=1)
    assert fold(perf, tmp_path, mebibytes=300) == {":1;app+0x1000;app+0x1000": 500_000}


def test_code_whose_table_gives_no_caller_is_read_once_for_all_its_samples(tmp_path):
    (tmp_path / "app").write_bytes(binary())
    perf = writer()
    sample(perf, map_binary(perf, "/app"), 0xBAD)
    perf.records += perf.records[-1:] * 19_999
    assert fold(perf, tmp_path, cpu_seconds=10) == {":1;[bad unwind information];app+0x1000": 20_000}


def test_records_that_wait_for_long_rounds_do_not_stay_resident(large, monkeypatch):
    def resident():
        entry = Path("/proc/self/smaps").read_text().partition(str(large))[2]
        return int(re.search(r"Rss: +(\d+)", entry)[1]) << 10

    # Without marks, all that was read last is due, but only after all the rest.
    monkeypatch.setattr(rounds.Rounds, "add", lambda *_: None)
    monkeypatch.setattr(order, "BATCH_BYTES", batch_bytes := 32 << 20)
    with open_data(large) as data:
        most = max(resident() for _ in data.batches())
    assert batch_bytes // 2 < most < batch_bytes * 5 // 4


@pytest.mark.parametrize("forks", [False, True])
def test_memory_is_linear_in_mappings_that_change_or_are_inherited(tmp_path, forks):
    (tmp_path / "app").write_bytes(binary())
    perf, count = writer(), 3000 if forks else 15_000
    pc = map_binary(perf, "/app")
    regions = [{"start": 0x10000000 + 0x2000 * i, "size": 0x1000, "path": "//anon"} for i in range(count)]
    for region in regions:
        perf.mmap(**region)
    for pid, region in enumerate(regions, 2):
        if forks:
            perf.fork(pid=pid, parent=1, time=pid)
        perf.mmap(**region, executable=False, pid=pid if forks else 1, time=pid)
        perf.mmap(**region, pid=pid if forks else 1, time=pid)
        sample(perf, pc, pc + 5, pid=pid if forks else 1, tid=1, time=pid)
    assert fold(perf, tmp_path, mebibytes=400) == {":1;app+0x1000;app+0x1000": count}
