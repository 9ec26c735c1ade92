"""Running the command under caps, on small recordings of one function that calls itself."""

import os
import resource
import struct

from support import cfiwriter
from support.perfwriter import Attr, PerfWriter
from support.tools import cli

BASE = 0x7F00_0000_0000
SP, IP = 7, 8
"""perf's numbers on x86-64."""


def capped(*arguments, mebibytes=600, cpu_seconds=30, files=256, **options):
    """Run the command line. The cap is on memory that it can write, so mapped files do not count."""

    def cap():
        for kind, value in (
            (resource.RLIMIT_DATA, mebibytes << 20),
            (resource.RLIMIT_CPU, cpu_seconds),
            (resource.RLIMIT_NOFILE, files),
        ):
            resource.setrlimit(kind, (value, value))

    return cli(*arguments, preexec_fn=cap, env=os.environ | {"DEBUGINFOD_URLS": ""}, **options)


def writer():
    return PerfWriter(events=[Attr(registers_mask=1 << SP | 1 << IP, stack_request=32)])


def binary(program=b""):
    """Its one function has no frame, unless the CFI `program` says otherwise."""
    return cfiwriter.image(sections={".eh_frame": cfiwriter.section({cfiwriter.START: program})})


def map_binary(perf, path, *, base=BASE, **options):
    """Return where its function is."""
    start = base + cfiwriter.START
    perf.mmap(start=start, size=cfiwriter.SIZE, offset=cfiwriter.START, path=path, **options)
    return start


def sample(perf, pc, *callers, sp=0x7FFF_0000_0000, **options):
    perf.sample(ip=pc, registers=[sp, pc], stack=struct.pack(f"<{len(callers) + 1}Q", *callers, 0), **options)
