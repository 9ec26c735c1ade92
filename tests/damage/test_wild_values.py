"""Values that no running program has, each as the pipeline's fuzzer found it."""

import pytest
from support import cfiwriter
from support.perfwriter import Attr, PerfWriter

import pyunwind
from pyunwind.arch import named


@pytest.mark.parametrize(("name", "machine", "sp"), [("arm", "armv7l", 13), ("aarch64", "aarch64", 31)])
def test_a_frame_does_not_wrap_round_the_end_of_memory(tmp_path, name, machine, sp):
    arch, start = named(name), cfiwriter.START
    frames = cfiwriter.section({start: cfiwriter.def_cfa_offset(16)}, arch=arch)
    (tmp_path / "app").write_bytes(cfiwriter.image(arch=arch, sections={".eh_frame": frames}))
    link = arch.link
    mask = 1 << sp | 1 << link | 1 << max(sp, link) + 1
    perf = PerfWriter(events=[Attr(registers_mask=mask, stack_request=64)], machine=machine)
    perf.mmap(start=start, size=cfiwriter.SIZE, offset=start, path="/app")
    for top in (0x8000, arch.word_mask - 7):
        values = {sp: top, link: start + 8, 99: start + 16}
        registers = [values[number] for number in sorted(values)]
        perf.sample(abi=arch.word_size // 4, registers=registers, stack=bytes(64))
    for replay in (True, False):
        with pyunwind.open(perf.write(tmp_path / "perf.data"), symfs=tmp_path, replay=replay) as recording:
            assert [len(sample.frames) for sample in recording] == [2, 1]
