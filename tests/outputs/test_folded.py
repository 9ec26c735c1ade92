import random
import re
from collections import Counter

import pytest
from hypothesis import given

from pyunwind.outputs import folded
from pyunwind.outputs.text import printable
from pyunwind.rule import Stop
from support.profiles import any_rows, profile, row, written
from support.tools import run

FLAMEGRAPH_PL = "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"


@given(any_rows)
def test_folding_matches_counting_row_by_row(rows):
    samples, periods = Counter(), Counter()
    for each in rows:
        reason = ["[stack dump exhausted]"] if each.stop == Stop.DUMP_EXHAUSTED else []
        stack = ";".join([each.thread.comm, *reason, *(location.name for location in each.locations)])
        samples[stack] += each.samples
        periods[stack] += each.period
    made = profile(*rows)
    assert made.folded() == samples
    assert made.folded("period") == periods
    lines = written(made.write_folded).decode().splitlines()
    assert sorted(lines) == sorted(f"{stack} {count}" for stack, count in samples.items())


@pytest.mark.parametrize("stop", Stop)
def test_only_unfinished_stacks_hang_under_their_reason(stop):
    whole = stop in (Stop.COMPLETE, Stop.RECORDED, Stop.NO_USER_REGISTERS)
    assert profile(row("f", stop=stop)).folded() == {"app;f" if whole else f"app;[{stop.value}];f": 1}


def test_lines_are_whole_across_chunks():
    rows = [row(*["deep"] * (index * 97), samples=index + 1) for index in range(40)]
    assert profile(*rows).folded() == {"app" + ";deep" * (index * 97): index + 1 for index in range(40)}


def test_many_lines_that_begin_alike_come_out_whole_and_in_order(monkeypatch):
    monkeypatch.setattr(folded, "_PIECES_PER_CHUNK", 500)
    rng = random.Random(1)
    stacks = Counter(
        (rng.choice(["app", "worker"]), *rng.choices("abc", [20, 2, 1], k=rng.randrange(12)))
        for _ in range(3000)
    )
    made = profile(*(row(*frames, comm=comm, samples=count) for (comm, *frames), count in stacks.items()))
    expected = [f"{';'.join(stack)} {count}" for stack, count in sorted(stacks.items())]
    assert written(made.write_folded).decode().splitlines() == expected


def test_a_name_that_is_empty_is_unknown():
    assert profile(row("", comm=""), row("[unknown]", comm="")).folded() == {"[unknown];[unknown]": 2}


def test_names_cannot_forge_frames_or_lines():
    made = profile(row("a;b", "c 5\nevil;d", comm="x;y\r"))
    assert written(made.write_folded) == b"x:y\\r;a:b;c 5\\nevil:d 1\n"


def test_names_that_are_written_alike_share_a_line():
    assert written(profile(row("a;b"), row("a:b")).write_folded) == b"app;a:b 2\n"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[2J", r"\x1b[2J"),
        ("\x9b2J\x7f", r"\x9b2J\x7f"),
        ("a\u202eb\u2066", r"a\u202eb\u2066"),
        ("a\u2028b\t", r"a\u2028b\t"),
        ("\udcff", r"\udcff"),
        ("größe<T> 函数", "größe<T> 函数"),
    ],
)
def test_control_characters_are_spelled_out(text, shown):
    assert printable(text) == shown


def test_an_unknown_weight_is_refused():
    with pytest.raises(ValueError, match="'periods'"):
        profile(row("f")).folded("periods")


def test_flamegraph_pl_reads_the_weights_even_after_a_name_that_ends_in_a_number():
    made = profile(row("main", "stub 12", samples=30), row("main", "operator new", samples=10))
    svg = run(FLAMEGRAPH_PL, input=written(made.write_folded).decode()).stdout
    counts = dict(re.findall(r"<title>(.*?) \((\d+) samples", svg))
    assert counts == {"all": "40", "app": "40", "main": "40", "stub_12": "30", "operator new": "10"}
