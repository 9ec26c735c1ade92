"""The demo recording against the call tree that its page gives, which is read off the program's source."""

import itertools

import pytest

from support.tools import ROOT, cli, run

DEMO = ROOT / "docs/demo"


def documented_calls():
    lines = (DEMO / "README.md").read_text().partition("    _start\n")[2].partition("\n\n")[0].splitlines()
    path, calls = ["_start"], set()
    for line in lines:
        depth = (len(line) - len(line.lstrip()) - 4) // 2
        path[depth:] = [line.strip(" ()")]
        calls.add((path[-2], path[-1]))
    return calls


@pytest.fixture(scope="module")
def stacks():
    folded = cli("fold", "-i", DEMO / "perf.data", "--symfs", DEMO / "sysroot")
    assert folded.stderr == ""
    rows = (line.rsplit(" ", 1) for line in folded.stdout.splitlines())
    return {tuple(names.split(";")): int(count) for names, count in rows}


def test_every_stack_is_a_path_in_the_call_tree(stacks):
    assert {stack[:2] for stack in stacks} == {("wordcount", "_start")}
    calls = {call for stack in stacks for call in itertools.pairwise(stack[1:])}
    assert calls <= documented_calls()
    assert {("merge_sort", "merge_sort"), ("merge", "by_count"), ("find_slot", "hash_word")} <= calls


def test_no_sample_is_lost(stacks):
    samples = run("perf", "script", "--force", "-i", DEMO / "perf.data", "-F", "tid", "-G").stdout.split()
    assert sum(stacks.values()) == len(samples)
    assert f"holds {len(samples)} samples" in (DEMO / "README.md").read_text()


def test_demo_stays_small():
    assert sum(path.stat().st_size for path in DEMO.rglob("*") if path.is_file()) < 300_000
