"""Telling perf's flags from the command, and which defaults go with them."""

import pytest

from pyunwind.collect.perf_flags import Grammar, completed
from support.tools import need


@pytest.fixture(scope="module")
def grammar():
    return Grammar(need("perf"), {"perf": True, "off-cpu": False})


@pytest.mark.parametrize(
    ("line", "flags", "command"),
    [
        ("./app -F 1", "", "./app -F 1"),
        ("-agF 99 sleep 1", "--all-cpus -g --freq=99", "sleep 1"),
        ("-F99 -e cycles -- -odd --", "--freq=99 --event=cycles", "-odd --"),
        ("--intr-regs app", "--intr-regs", "app"),
        ("-Iax --call-g fp app", "--intr-regs=ax --call-graph=fp", "app"),
        ("-D -1 --perf p --off-cpu app", "--delay=-1 --perf=p --off-cpu", "app"),
    ],
)
def test_the_command_starts_where_perf_would_start_it(grammar, line, flags, command):
    found, words = grammar.split(line.split())
    assert ([flag.word for flag in found], words) == (flags.split(), command.split())


@pytest.mark.parametrize(
    ("line", "is_paced"),
    [
        ("", True),
        ("-e cycles:u,instructions:pp", True),
        ("-e sched:sched_switch", False),
        ("-e syscalls:*", False),
        ("-e probe_libc:u_malloc", False),
        ("-c 1000", False),
    ],
)
def test_our_frequency_never_thins_out_a_tracepoint(grammar, line, is_paced):
    flags = completed(grammar.split(line.split())[0], off_cpu=False)
    assert (("freq", "999") in flags) == is_paced


@pytest.mark.parametrize(("given", "last"), [("dwarf", "dwarf,65528"), ("dwarf,4096",) * 2, ("fp", "fp")])
def test_only_a_stated_size_makes_the_dumps_smaller(grammar, given, last):
    flags = completed(grammar.split(["--call-graph", given])[0], off_cpu=False)
    assert dict(flags)["call-graph"] == last
