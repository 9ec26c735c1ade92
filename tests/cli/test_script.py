"""`pyunwind script` beside this machine's `perf script`."""

import re

import pytest

from support import known as program
from support.tools import cli, run


def both(path, *flags):
    return cli("script", "-i", path, *flags).stdout, run("perf", "script", "-i", path, *flags).stdout


def words(text):
    """perf 6 and 7 pad some numbers differently, and perf lets a thread's name steer the terminal."""
    return [line.split() for line in text.replace("\x1b", "\\x1b").splitlines()]


@pytest.mark.parametrize(
    "flags",
    [
        "-F comm,pid,tid,cpu,time,period,event",
        "-F tid,time --ns",
        "-F -ip,-sym,-symoff,-dso",
        "-F sw:comm,pid",
        "-F tid,time --cpu 0",
        "-F tid,time --comms known",
        "-F tid,time --time 10%/2",
        "-F tid,time --time 0%-10%,50%-100%",
    ],
)
def test_sample_lines_equal_perfs(known, flags):
    ours, theirs = both(known, *flags.split())
    assert words(ours) == words(theirs)


def test_selecting_by_process_thread_and_seconds(known):
    rows = [
        row.split() for row in run("perf", "script", "-i", known, "-F", "pid,tid,time").stdout.splitlines()
    ]
    pid, tid = next(row[0].split("/") for row in rows if len(set(row[0].split("/"))) == 2)
    span = f"{rows[20][1][:-1]},{rows[90][1][:-1]}"
    for flags in (["--pid", pid], ["--tid", tid], ["--time", span], ["--time", span.split(",")[0] + ","]):
        ours, theirs = both(known, "-F", "pid,tid,time", *flags)
        assert words(ours) == words(theirs)
        assert 0 < len(words(ours)) < len(rows)


def test_the_programs_own_frames_read_as_in_perf(known):
    """perf 6 prints file offsets for addresses, so those are left out."""
    own = re.compile(
        r"^\t *[0-9a-f]+ ((?:leaf_plain|with_alloca|leaf_realigned|realigned)\+0x\w+ \(.*\))$", re.M
    )
    ours, theirs = both(known, "--no-inline")
    assert set(own.findall(ours)) >= set(own.findall(theirs))
    assert {line.split("+")[0] for line in own.findall(theirs)} >= {"leaf_plain", "with_alloca", "realigned"}


def test_a_recording_without_call_graphs_has_a_line_per_sample(known):
    path = known.with_name("flat.data")
    run("perf", "record", "-qN", "-e", "cpu-clock:u", "-F", 500, "-o", path, "./known", cwd=known.parent)
    ours, theirs = ([line for line in words(text) if "leaf_" in line[-2]] for text in both(path))
    assert ours == theirs != []


def test_layout_of_a_stack(known):
    block = next(
        b for b in cli("script", known).stdout.split("\n\n") if re.match(r".*\n.* spin.*\n.*leaf_plain", b)
    )
    head, inlined, leaf, caller = block.split("\n")[:4]
    assert re.fullmatch(r"known [ \d]{7} \[\d{3}\] [ \d]{5,}\.\d{6}:    1000000 cpu-clock: ", head)
    assert re.fullmatch(r"\t[ 0-9a-f]{16} spin\+0x\w+ \(inlined\)", inlined)
    assert leaf == inlined.replace("spin", "leaf_plain").replace("inlined", str(known.with_name("known")))
    assert "with_alloca+0x" in caller


def test_source_lines_stop_reasons_and_methods_on_request(known):
    text = cli("script", known, "--backend", "python", "-F", "ip,sym,srcline,stop,method").stdout
    line = 1 + program.SOURCE.read_text().splitlines().index("    leaf_plain();")
    assert f" with_alloca [cfi, python]\n  known.c:{line}\n" in text
    assert "[complete] \n" in text
    assert "[stack dump exhausted] \n" in text


def test_a_thread_name_cannot_reach_the_terminal(known):
    for command in ("script", "fold", "report", "doctor"):
        assert "\x1b" not in cli(command, known).stdout
    assert "a;b \\x1b[1m " in cli("script", known).stdout
