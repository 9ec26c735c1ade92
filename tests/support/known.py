"""Building and recording known.c on this machine."""

from pathlib import Path

from support.tools import ROOT, run

SOURCE = Path(__file__).with_name("known.c")
DEMO = ROOT / "docs/demo/perf.data"
DEMO_SYSROOT = ROOT / "docs/demo/sysroot"

CHAINS = {
    "leaf_plain": ["with_alloca", "main"],
    "leaf_realigned": ["realigned", "main"],
    "leaf_signal": ["handler", "raiser", "main"],
    "leaf_vdso": ["main"],
    "leaf_thread": ["worker"],
    "leaf_child": ["main"],
    "leaf_many": ["many"] * 200 + ["main"],
    "leaf_deep": ["deep"] * 20 + ["main"],
    "leaf_one": ["enter", "plug", "main"],
    "leaf_two": ["enter", "plug", "main"],
    "leaf_noreturn": ["last_call", "main"],
}
"""Each leaf's callers in the program's own code."""
OWN = {*CHAINS, *(name for chain in CHAINS.values() for name in chain)}


def build(folder, *flags):
    common = ["-O2", "-g", "-fno-optimize-sibling-calls", *flags, SOURCE]
    run("gcc", *common, "-pthread", "-ldl", "-o", folder / "known")
    for name, pad in (("one", 100), ("two", 700)):
        run(
            "gcc",
            *common,
            "-shared",
            "-fPIC",
            f"-DPLUGIN=leaf_{name}",
            f"-DPAD={pad}",
            "-o",
            folder / f"lib{name}.so",
        )


def record(folder, *, name="perf.data", graph="dwarf", events=("-e", "cpu-clock"), flags=()):
    """With -N the build ids are recorded, but nothing is put in the user's cache."""
    options = ["-q", "-N", *events, "-F", 1000, "--call-graph", graph, *flags]
    run("perf", "record", *options, "-o", name, "./known", cwd=folder)
    return folder / name


def own_chains(samples):
    """Yield the samples taken under a leaf, each with the names of the program's own machine frames."""
    for sample in samples:
        names = [frame.name for frame in sample.frames if frame.name in OWN and not frame.inlined]
        if names and names[0] in CHAINS:
            yield sample, names
