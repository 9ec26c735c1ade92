"""Which samples `record` keeps for its second pass, and how much of them."""

import ctypes
import mmap
import os
import struct

import numpy as np
import pytest

import pyunwind
from pyunwind.binary.jit.following import FollowedMap
from pyunwind.collect.postponed import Postponed, Unsettled
from pyunwind.recording import passes_of
from support import capped, cfiwriter
from support.perfwriter import Attr, PerfWriter

PID, CODE = 1 << 23, 0x1000
CALL = bytes.fromhex("ffd0")  # call *%rax
EVENT = Attr(registers_mask=1 << capped.SP | 1 << capped.IP, stack_request=60_000)


@pytest.mark.parametrize(
    ("lines", "is_postponed"),
    [
        pytest.param("1000 100 JS:*f\n", False, id="listed"),
        pytest.param("1000 100 JS:*f\n1000 80 JS:*g\n", False, id="listed twice alike"),
        pytest.param("2000 100 JS:*f\n", True, id="not yet listed"),
        pytest.param("1000 100 void A.f()\n2000 100 Interpreter\n", True, id="in the JVM's snapshot"),
    ],
)
def test_a_stack_waits_only_if_a_later_map_could_change_it(lines, is_postponed, tmp_path):
    image = bytearray(capped.binary())
    image[cfiwriter.START : cfiwriter.START + len(CALL)] = CALL
    (tmp_path / "app").write_bytes(image)
    (tmp_path / "tmp").mkdir()
    (tmp_path / f"tmp/perf-{PID}.map").write_text(lines)
    perf = capped.writer()
    native = capped.map_binary(perf, "/app", pid=PID)
    perf.mmap(start=CODE, size=0x9000, path="//anon", pid=PID)
    for time, pc in enumerate([native, CODE, native], 1):
        capped.sample(perf, pc, native + len(CALL), pid=PID, time=time)
    with pyunwind.open(perf.write(tmp_path / "perf.data"), symfs=tmp_path) as recording:
        passes = passes_of(recording)
        [(batch, stacks)] = passes.unwound()
        assert list(Unsettled(passes.names.sites).among(batch, stacks, [PID])) == [False, is_postponed, False]


def test_a_dump_is_kept_up_to_the_file_that_is_mapped_above_its_stack(tmp_path):
    page, map_fixed = mmap.PAGESIZE, 0x10
    (tmp_path / "library").write_bytes(bytes(page))
    memory = mmap.mmap(-1, 2 * page, mmap.MAP_PRIVATE)
    top = np.frombuffer(memory, np.uint8).ctypes.data + page
    with open(tmp_path / "library", "rb") as file:
        arguments = top, page, mmap.PROT_READ, mmap.MAP_PRIVATE | map_fixed, file.fileno(), 0
        ctypes.CDLL(None).mmap(*map(ctypes.c_long, arguments))
    perf, dump = PerfWriter(events=[EVENT]), struct.pack("7500Q", *range(7500))
    for time, pid in enumerate([os.getpid(), PID], 1):  # Of the second, nothing is known.
        perf.sample(pid=pid, time=time, registers=[top - 800, CODE], stack=dump)
    with pyunwind.open(perf.write(tmp_path / "perf.data")) as recording:
        passes = passes_of(recording)
        [(batch, stacks)] = passes.unwound()
        postponed = Postponed(passes.header, tmp_path)
        postponed.add(batch, np.ones(2, np.bool_), stacks.sp, np.arange(2))
    with pyunwind.open(postponed.source()) as again:
        assert [raw.stack for raw in again.raw_samples()] == [dump[:800], dump]
    postponed.close()


def test_a_map_is_not_used_while_v8_is_listing_its_builtins(tmp_path):
    (path := tmp_path / "map").write_text("1000 10 Builtin:Call\n1010 10 BytecodeHandler:Ldar\n")
    followed = FollowedMap(str(path), "", 1000)
    assert followed.catch_up() is None
    with path.open("a") as file:
        file.write("2000 10 JS:~main\n")
    assert len(followed.catch_up().ranges) == 3
