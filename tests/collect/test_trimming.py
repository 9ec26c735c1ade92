"""A trimmed batch is what perf would have written with dumps of just the size needed."""

import io
from dataclasses import replace

import pytest

from pyunwind.binary.finding.finder import FileFinder
from pyunwind.perfdata.reader import PerfData
from pyunwind.perfdata.trimming import trimmed
from support.perfwriter import DWARF_FIELDS, Attr, PerfWriter

EVENT = Attr(registers_mask=1, stack_request=64, fields=DWARF_FIELDS | {"data_src"})


def recording(stack, event, byte_order="little"):
    perf = PerfWriter(events=[event], byte_order=byte_order)
    perf.sample(time=1, registers=[7], stack=stack, data_src=0x1122)
    perf.comm(time=2, name="between")
    perf.sample(time=3, data_src=0x3344)
    perf.sample(time=4, registers=[8], stack=stack, data_src=0x5566)
    return perf


def only_batch(perf):
    return next(PerfData(io.BytesIO(perf.bytes()), FileFinder()).batches())


@pytest.mark.parametrize("byte_order", ["little", "big"])
@pytest.mark.parametrize(("valid", "kept"), [(8, 8), (20, 24), (64, 64)])
def test_only_the_unused_part_of_a_dump_goes(valid, kept, byte_order):
    stack = bytes(range(1, valid + 1))
    copy = trimmed(only_batch(recording(stack, EVENT, byte_order)))
    expected = recording(stack, replace(EVENT, stack_request=kept), byte_order)
    assert bytes(copy.data) == b"".join(expected.records)
    dumps = [copy.data[at : at + size] for at, size in zip(copy.stack_at, copy.stack_size, strict=True)]
    assert dumps == [stack, b"", stack]


def test_the_largest_record_gives_up_the_end_of_its_dump_for_spare_bytes():
    largest = 65528 - len(recording(bytes(8), replace(EVENT, stack_request=8)).records[0]) + 8
    copy = trimmed(only_batch(recording(bytes(largest), replace(EVENT, stack_request=largest))), spare=8)
    assert (copy.records.size[0], copy.stack_size[0]) == (65528, largest - 8)
