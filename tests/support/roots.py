"""Building and recording the programs in tests/walk/programs."""

import pyunwind
from support.tools import ROOT, run

PROGRAMS = ROOT / "tests/walk/programs"


def build(folder, *flags, compiler="gcc", source="roots.c"):
    program = folder / "program"
    run(compiler, "-O2", "-fno-optimize-sibling-calls", PROGRAMS / source, *flags, "-pthread", "-o", program)
    return program


def record(program, *arguments, graph="dwarf", flags=("-e", "cpu-clock:u", "-F", 2000)):
    path = program.with_name("perf.data")
    options = ["-q", "-N", "--no-bpf-event", "-m", 1024, *flags, "--call-graph", graph]
    run("perf", "record", *options, "-o", path, program, *arguments)
    return path


def names(sample):
    return [frame.name for frame in sample.frames]


def read(path, **options):
    with pyunwind.open(path, inline=False, **options) as recording:
        return list(recording)


def in_leaf(path, **options):
    samples = [sample for sample in read(path, **options) if names(sample)[0] == "leaf"]
    assert len(samples) > 10
    return samples
