"""Telling perf's flags from the command, and which defaults go with them."""

import pytest

from pyunwind.collect import rights
from pyunwind.collect.perf_flags import Grammar, completed
from pyunwind.errors import Error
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
    flags = completed("perf", grammar.split(line.split())[0], off_cpu=False)
    assert (("freq", "999") in flags) == is_paced


@pytest.mark.parametrize(("given", "last"), [("dwarf", "dwarf,65528"), ("dwarf,4096",) * 2, ("fp", "fp")])
def test_only_a_stated_size_makes_the_dumps_smaller(grammar, given, last):
    flags = completed("perf", grammar.split(["--call-graph", given])[0], off_cpu=False)
    assert dict(flags)["call-graph"] == last


def test_whoever_may_not_sample_the_kernel_asks_for_none_of_its_frames(monkeypatch):
    monkeypatch.setattr(rights, "_setting", {"paranoid": 2, "mlock_kb": 516}.get)
    monkeypatch.setattr(rights, "_is_capable", lambda _: False)
    permitted_perf, refused_perf = "true", "false"
    assert "user-callchains" not in dict(completed(permitted_perf, [], off_cpu=False))
    assert "user-callchains" in dict(completed(refused_perf, [], off_cpu=False))
    with pytest.raises(Error, match="may not record"):
        completed(refused_perf, [], off_cpu=True)


@pytest.mark.parametrize(
    ("paranoid", "of_cpus", "remedy"),
    [(4, False, "paranoid=1`"), (2, True, "paranoid=0`"), (1, False, "need")],
)
def test_the_remedy_allows_no_more_than_it_must(paranoid, of_cpus, remedy, monkeypatch):
    monkeypatch.setattr(rights, "_setting", lambda _: paranoid)
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    assert rights.refusal(of_cpus=of_cpus).endswith(remedy)
