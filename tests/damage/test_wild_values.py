"""Values that no running program has."""

import io
import json
import struct

import pytest

import pyunwind
from pyunwind.arch import named
from support import cfiwriter
from support.capped import BASE, sample, writer
from support.perfwriter import Attr, PerfWriter
from support.tools import cli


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
            assert [len(row.frames) for row in recording] == [2, 1]


EDGES = [0, 2**32 - 0x1800, 2**63 - 0x1800, 2**63, 2**64 - 0x2000, 2**64 - 0x1800, 2**64 - 1]


def use_everything(path, folder):
    """Return the stacks, which must be the same whichever way they are walked."""
    found = []
    for options in ({}, {"replay": False}, {"backend": "python"}):
        with pyunwind.open(path, symfs=folder, **options) as recording:
            found.append([(row.stop, [frame.address for frame in row.frames]) for row in recording])
            profile = recording.profile()
            profile.write_pprof(io.BytesIO())
            profile.write_folded(io.BytesIO())
            recording.inject(io.BytesIO())
            json.dumps(recording.diagnose())
    assert found[0] == found[1] == found[2]
    return found[0]


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::pyunwind.errors.RecordingWarning")
@pytest.mark.parametrize("edge", EDGES, ids=hex)
@pytest.mark.parametrize("field", ["address", "start", "offset", "size", "sp", "time", "period"])
def test_a_value_at_the_edge_of_64_bits(tmp_path, field, edge):
    plain = {"address": 0x1000, "start": BASE, "offset": 0x1000, "size": 0x1000, "sp": 0x7000, "time": 1}
    value = plain | {"period": 1, field: edge}
    frames = cfiwriter.section({value["address"]: b""})
    data = bytearray(cfiwriter.image(sections={".eh_frame": frames}))
    struct.pack_into("<Q", data, 64 + 16, value["address"])
    (tmp_path / "app").write_bytes(data)
    perf = writer()
    perf.mmap(path="/app", **{name: value[name] for name in ("start", "offset", "size")})
    pcs = [(value["start"] + distance) % 2**64 for distance in range(8, 0x1000, 100)]
    for pc in pcs:
        sample(perf, pc, pc, pc, **{name: value[name] for name in ("sp", "time", "period")})
    stacks = use_everything(perf.write(tmp_path / "perf.data"), tmp_path)
    assert [addresses[0] for _, addresses in stacks] == pcs
    cli("script", "-F", "+srcline,+dsoff", tmp_path / "perf.data", "--symfs", tmp_path)
