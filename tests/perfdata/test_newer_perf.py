"""What recent kernels and perfs write."""

import pytest

from pyunwind.perfdata import processes
from pyunwind.perfdata.event import family_of
from pyunwind.perfdata.selection import events_named
from support.perfwriter import USER, Attr, PerfWriter
from support.reading import open_data, samples

SUMMED_UP = 2**64 - 2**32


@pytest.mark.parametrize("byte_order", ["little", "big"])
def test_an_off_cpu_sample_is_of_the_thread_in_its_raw_field(byte_order, monkeypatch):
    monkeypatch.setattr(processes, "REMEMBERED_EXITS", 0)
    event = Attr(name="offcpu-time", config=10, fields={"identifier", "ip", "tid", "time", "period", "raw"})
    perf = PerfWriter(events=[event], byte_order=byte_order)
    perf.comm(pid=7, tid=8, name="sleeper", time=1)
    perf.mmap(pid=7, start=0x1000, size=0x1000, path="/app", time=2)
    for time, waited in ((3, 600), (SUMMED_UP, 40)):
        perf.sample(pid=0, time=time, raw=perf.pack("ii6Q", 7, 8, waited, 3, USER, 0x1010, 0x1020, 99))
        perf.exit(pid=7, tid=8, time=4)
    assert [
        (row.comm, row.pid, row.tid, row.period, row.ip, row.chain, row.space.find(row.ip).module.path)
        for row in samples(perf.bytes())
    ] == [("sleeper", 7, 8, waited, 0x1010, [USER, 0x1010, 0x1020], "/app") for waited in (600, 40)]


def test_simd_registers_lie_between_the_others_and_the_dump():
    fields = {"ip", "tid", "time", "registers", "stack", "interrupt_registers", "phys_addr"}
    perf = PerfWriter(events=[Attr(fields=fields, registers_mask=3, interrupt_mask=1, stack_request=8)])
    simd = [2, 4, 3, 1, *[7] * (2 * 4 + 3 * 1)]
    for abi, more in ((6, simd), (2, []), (5, [0, 0, 0, 0])):
        registers = {"registers": [10, 11, *more], "interrupt_registers": [12, *more]}
        perf.sample(abi=abi, stack=b"dump", phys_addr=99, **registers)
    assert [
        (row.abi, row.stack, row.fields.user_registers.by_number, row.fields.phys_addr)
        for row in samples(perf.bytes())
    ] == [(abi, b"dump", ((0, 10), (1, 11)), 99) for abi in (2, 2, 1)]


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("cpu_core/cycles/", "cycles"),
        ("cpu_atom/cycles/Pu", "cycles:Pu"),
        ("cpu_atom/cycles,call-graph=dwarf,period=9/P", "cycles/call-graph=dwarf,period=9/P"),
        ("cpu_core/event=0x3c,umask=0/", "cpu/event=0x3c,umask=0/"),
        ("armv8_cortex_a53/cpu_cycles,freq=99/", "cpu_cycles/freq=99/"),
        ("uncore_imc_0/cas_count_read/", "uncore_imc_0/cas_count_read/"),
    ],
)
def test_a_family_leaves_out_only_the_kind_of_core(name, family):
    assert family_of(name) == family


def test_a_bare_name_selects_hybrid_events_with_terms():
    names = ["cpu_atom/cycles,period=9/P", "cpu_core/cycles,period=9/P", "cpu_core/instructions,period=9/"]
    with open_data(PerfWriter(events=[Attr(name=name) for name in names]).bytes(pipe=True)) as data:
        assert events_named(data.header, "cycles") == [0, 1]
