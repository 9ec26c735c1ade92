import os
import subprocess

import pytest

import pyunwind
from support.captured import SAMPLES
from support.known import DEMO
from support.modules import build

CODE, STACK = 0x7000_0000, 0x7FFF_0000


def leaf(unwinder, pc):
    return unwinder.unwind(pyunwind.Registers("x86_64", pc, {"rsp": STACK}), bytes(64)).frames[0]


def test_lines_appended_to_a_jit_map_are_seen(tmp_path):
    (tmp_path / "tmp").mkdir()
    space = pyunwind.AddressSpace("x86_64", symfs=tmp_path, pid=4242)
    space.map(CODE, CODE + 0x1000, 0, "//anon")
    unwinder = pyunwind.Unwinder(space)
    seen = [leaf(unwinder, CODE + 4).name]
    for line in (f"{CODE:x} 10 first\n", f"{CODE + 16:x} 10 second\n"):
        with open(tmp_path / "tmp/perf-4242.map", "a") as file:
            file.write(line)
        seen += leaf(unwinder, CODE + 4).name, leaf(unwinder, CODE + 20).name
    assert seen == [None, "first", None, "first", "second"]


def test_without_a_pid_no_map_file_is_named():
    space = pyunwind.AddressSpace("x86_64")
    space.map(CODE, CODE + 0x1000, 0, "//anon")
    assert leaf(pyunwind.Unwinder(space), CODE).module == "//anon"


def test_an_image_must_be_an_elf_file_of_the_architecture():
    space = pyunwind.AddressSpace("x86_64")
    with pytest.raises(pyunwind.FormatError, match="not an ELF"):
        space.map_image(CODE, CODE + 1, 0, b"#!/bin/sh")
    with pytest.raises(pyunwind.Error, match="not a file for x86_64"):
        space.map_image(CODE, CODE + 1, 0, (SAMPLES / "arm/chain").read_bytes())
    assert space.mappings == []


def test_a_live_process_keeps_the_program_that_it_runs_though_it_is_replaced(tmp_path):
    source = '#include <stdio.h>\nint main(void) { printf("%p\\n", main); fflush(stdout); return getchar(); }'
    program = build(tmp_path / "app", source=source)
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        main, image = int(process.stdout.readline(), 16), program.read_bytes()
        os.replace(build(tmp_path / "other"), program)
        space = pyunwind.AddressSpace.from_pid(process.pid)
        assert (space.arch, leaf(pyunwind.Unwinder(space), main).name) == ("x86_64", "main")
        assert space.find(main).image == image
        assert next(code for code in space.mappings if code.path == "[vdso]").image[:4] == b"\x7fELF"
    with pytest.raises(pyunwind.Error, match=f"process {process.pid}"):
        space.reload()


def test_a_recordings_raw_samples_unwind_to_its_own_stacks():
    with pyunwind.open(DEMO, symfs=DEMO.parent / "sysroot") as recording:
        samples, raws = list(recording), list(recording.raw_samples())
        assert [raw.sample for raw in raws] == samples
        unwinder = pyunwind.Unwinder(raws[0].space)
        for sample, registers, stack, space in raws:
            ours = unwinder.unwind(registers, stack, space=space)
            user = [(frame.address, frame.name) for frame in sample.frames if frame.kind != "kernel"]
            assert ([(frame.address, frame.name) for frame in ours.frames], ours.stop) == (user, sample.stop)
            assert space.find(registers.pc).path == ours.frames[0].module
