import os
from pathlib import Path

import pytest

from support.tools import run


@pytest.fixture(scope="package")
def record(tmp_path_factory):
    """Record program.c. It is static, so that no names depend on the C library's debug files."""
    folder = tmp_path_factory.mktemp("compat")
    source = Path(__file__).with_name("program.c")
    flags = ["-O2", "-g", "-static", "-Wl,--eh-frame-hdr", "-fno-optimize-sibling-calls"]
    run("gcc", *flags, source, "-o", folder / "program")

    def make(name, *options):
        run("perf", "record", "-q", "-N", "-o", name, *options, "./program", cwd=folder)
        return folder / name

    return make


@pytest.fixture(scope="package")
def dwarf(record):
    return record("dwarf.data", "-e", "cpu-clock:u", "-F", 500, "--call-graph", "dwarf")


@pytest.fixture(scope="package")
def flat(record):
    """No call graph, but counters, registers and the other rare fields."""
    options = ["-d", "-W", "--running-time", "--intr-regs", "--sample-cpu"]
    return record("flat.data", "-e", "{cpu-clock:u,page-faults:u}:S", "-F", 500, *options)


@pytest.fixture(scope="package")
def traced(record):
    if not os.access("/sys/kernel/tracing", os.R_OK):
        pytest.skip("tracepoints are not open to this user")
    events = "sched:sched_switch,sched:sched_process_exec,raw_syscalls:sys_enter,raw_syscalls:sys_exit"
    return record("traced.data", "-e", events, "--switch-events")


@pytest.fixture(scope="package")
def perf_scripts():
    folder = Path(run("perf", "--exec-path").stdout.strip()) / "scripts/python"
    return folder if folder.is_dir() else pytest.skip("perf's Python scripts are not installed")
