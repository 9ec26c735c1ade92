"""Any layout of a sample survives writing and reading, and converting."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyunwind.engine.workers import Worker
from support.perfwriter import DEFERRED, KERNEL, READ_BITS, SAMPLE_BITS, USER, Attr, PerfWriter
from support.reading import inject, open_data, samples

pytestmark = pytest.mark.filterwarnings("error")

DECODED = ("stream_id", "weight", "transaction", "phys_addr")
ONE_WORD = (*DECODED, "addr", "data_src", "cgroup", "code_page_size")
words = st.integers(0, 2**64 - 1)
attrs = st.builds(
    Attr,
    fields=st.lists(st.booleans(), min_size=24, max_size=24).map(
        lambda chosen: {"identifier", *(name for name, on in zip(SAMPLE_BITS, chosen, strict=False) if on)}
    ),
    read_format=st.sets(st.sampled_from(READ_BITS)),
    registers_mask=words,
    interrupt_mask=words,
    stack_request=st.sampled_from([16, 64]),
    branch_hw_index=st.booleans(),
    branch_counters=st.booleans(),
)
layouts = given(
    st.lists(attrs, min_size=1, max_size=3),
    st.sampled_from(["little", "big"]),
    st.randoms(use_true_random=True),
)


def write_random_samples(events, byte_order, random):
    def some(count):
        return [random.getrandbits(64) for _ in range(count)]

    perf, written = PerfWriter(events=events, byte_order=byte_order), []
    for number in range(8):
        event = random.randrange(len(events))
        values = dict(zip((*ONE_WORD, "ip"), some(9), strict=True)) | {
            "event": event,
            "pid": 5,
            "tid": 6 + number,
            "cpu": number,
            "time": 1 + number,
            "period": 7,
            "counters": [(event, 7 + 7 * sum(one["event"] == event for one in written))],
            "callchain": [KERNEL, *some(random.randrange(4))],
            "raw": random.randbytes(random.choice([4, 12])),
            "branches": [(*some(2), 0) for _ in range(random.randrange(3))],
            "registers": random.choice([None, some(events[event].registers_mask.bit_count())]),
            "interrupt_registers": random.choice([None, some(events[event].interrupt_mask.bit_count())]),
            "stack": random.randbytes(random.choice([0, 8, 13])),
            "aux": random.randbytes(random.choice([0, 8])),
        }
        perf.sample(**values)
        written.append(values)
    return perf, written


def in_order_written(rows, written, events):
    """Samples with no time come first, if any event has times."""
    timed = ["time" in events[values["event"]].fields for values in written]
    return zip(rows, (written[i] for i in np.argsort(timed, kind="stable")), strict=True)


def check_all_but_the_stack(row, values, attr):
    def recorded(field, absent, name=None):
        return values[name or field] if field in attr.fields else absent

    assert (row.event, row.ip, row.time) == (values["event"], recorded("ip", 0), recorded("time", 0))
    assert (row.pid, row.tid, row.cpu) == (
        recorded("tid", -1, "pid"),
        recorded("tid", -1),
        recorded("cpu", -1),
    )
    assert row.period == (
        7 if "read" in attr.fields and "id" in attr.read_format else recorded("period", 1000)
    )
    assert (row.id, row.addr) == (100 + row.event, recorded("addr", 0))
    assert [getattr(row.fields, name) for name in DECODED] == [recorded(name, 0) for name in DECODED]
    assert row.fields.raw == recorded("raw", b"")
    assert [branch[:3] for branch in row.fields.branches] == recorded("branches", [])
    if "read" in attr.fields:
        has = attr.read_format.__contains__
        assert row.fields.counters == ((row.id * has("id"), values["counters"][0][1], 13 * has("lost")),)
        assert row.fields.time_enabled == 11 * has("time_enabled")
        assert row.fields.time_running == 12 * has("time_running")


@layouts
def test_random_layouts_are_read_back(events, byte_order, random):
    perf, written = write_random_samples(events, byte_order, random)
    for row, values in in_order_written(samples(perf.bytes(pipe=random.random() < 0.5)), written, events):
        attr = events[row.event]
        check_all_but_the_stack(row, values, attr)
        assert row.chain == (values["callchain"] if "callchain" in attr.fields else [])
        assert row.stack == (values["stack"] if "stack" in attr.fields else b"")
        for field, mask, found in (
            ("registers", attr.registers_mask, row.fields.user_registers),
            ("interrupt_registers", attr.interrupt_mask, row.fields.interrupt_registers),
        ):
            expected = values[field] if field in attr.fields else None
            numbers = [bit for bit in range(64) if mask >> bit & 1]
            assert found == ((0, ()) if expected is None else (2, tuple(zip(numbers, expected, strict=True))))
        assert row.abi == row.fields.user_registers.abi
        if row.abi:
            assert row.register_bytes.startswith(
                perf.pack(f"{len(values['registers'])}Q", *values["registers"])
            )


@layouts
def test_random_layouts_lose_only_registers_and_stack_when_converted(events, byte_order, random):
    perf, written = write_random_samples(events, byte_order, random)
    output = inject(perf.bytes(), io.BytesIO())
    for row, values in in_order_written(samples(output.getvalue()), written, events):
        fields = events[row.event].fields
        check_all_but_the_stack(row, values, events[row.event])
        kernel = values["callchain"] if "callchain" in fields else []
        can_be_unwound = {"stack", "registers"} <= fields and events[row.event].registers_mask != 0
        assert row.chain == kernel + [USER, 0x1111, 0x2222] * can_be_unwound
        assert (row.stack, row.abi, row.fields.interrupt_registers.abi) == (b"", 0, 0)


@pytest.mark.parametrize(("byte_order", "flags"), [("little", 2 | 300 << 4), ("big", 1 << 62 | 300 << 44)])
def test_bit_fields_follow_the_byte_order(byte_order, flags):
    perf = PerfWriter(events=[Attr(fields={"branches", "weight_struct"})], byte_order=byte_order)
    perf.sample(branches=[(1, 2, flags)], weight_struct=3 << 48 | 4 << 32 | 5)
    fields = samples(perf.bytes())[0].fields
    assert fields.branches == ((1, 2, 0, 1, 0, 0, 300, 0),)
    assert (fields.weight, fields.instruction_latency) == (5, 4)


def group(**options):
    fields = {"identifier", "tid", "time", "read"}
    return PerfWriter(
        events=[Attr(name=name, fields=fields, read_format={"id", "group"}, **options) for name in "ab"]
    )


def test_a_read_group_counts_each_member_that_rose_also_across_shards(tmp_path, small_batches):
    perf = group()
    for time in range(1, 201):
        perf.sample(time=time, counters=[(0, 10 * time), (1, time // 2 * 3)])
        perf.round()
    with open_data(perf.write(tmp_path / "perf.data")) as data:
        batches = [batch for k in range(2) for batch in data.batches(Worker(k, 2).claims)]
    assert len(batches) > 4
    found = sorted(row for b in batches for row in zip(b.time, b.event, b.period, b.writer, strict=True))
    assert found == sorted([(t, 0, 10, 0) for t in range(1, 201)] + [(t, 1, 3, 0) for t in range(2, 201, 2)])


def test_inherited_counters_rise_per_thread():
    perf = group(flags={"sample_id_all", "inherit"})
    for time, tid, value in ((1, 1, 100), (2, 2, 5), (3, 1, 130), (4, 2, 6)):
        perf.sample(time=time, tid=tid, counters=[(0, value)])
    assert [row.period for row in samples(perf.bytes())] == [100, 5, 30, 1]


@pytest.mark.parametrize("pipe", [False, True])
def test_a_deferred_callchain_is_found_many_rounds_later(small_batches, pipe):
    perf = PerfWriter(events=[Attr(flags={"sample_id_all", "defer_callchain"})])
    for time, cookie in ((1, 77), (2, 77), (3, 78)):
        perf.sample(time=time, callchain=[KERNEL, time, DEFERRED, cookie])
    for time in range(4, 200):
        perf.sample(time=time, callchain=[USER, 5])
        perf.round()
    perf.deferred(time=200, cookie=77, callchain=[0x10, 0x20])
    assert [row.chain for row in samples(perf.bytes(pipe=pipe))[:4]] == [
        [KERNEL, 1, USER, 0x10, 0x20],
        [KERNEL, 2, USER, 0x10, 0x20],
        [KERNEL, 3, USER],
        [USER, 5],
    ]


@pytest.mark.parametrize("byte_order", ["little", "big"])
@pytest.mark.parametrize(
    ("attr", "name", "unit"),
    [
        (Attr(name=None, config=1), "task-clock", "nanoseconds"),
        (Attr(name=None, config=2), "page-faults", "count"),
        (Attr(name=None, type=0, flags={"exclude_kernel", "exclude_hv"}), "cycles:u", "count"),
        (Attr(name=None, type=3, config=0x10000), "L1-dcache-load-misses", "count"),
        (Attr(name=None, type=4, config=0x1A8), "raw 0x1a8", "count"),
        (Attr(name="mine", size=400), "mine", "nanoseconds"),
    ],
)
def test_events_have_perfs_names(attr, name, unit, byte_order):
    with open_data(PerfWriter(events=[attr], byte_order=byte_order).bytes(pipe=True)) as data:
        assert [(event.name, event.unit) for event in data.header.events] == [(name, unit)]
