"""Filters, breakdowns and comparisons, against counting row by row."""

import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyunwind
from pyunwind.binary.module import Kind
from pyunwind.columnar.arrays import unsigned
from pyunwind.profiles.functions import function_starts
from pyunwind.rule import Stop
from support.known import DEMO
from support.modules import build, mapped, offsets_of
from support.profiles import any_rows, location, profile, row, written
from support.tools import cli, run

SYMFS = DEMO.parent / "sysroot"
patterns = st.sampled_from([None, "a", "^[ab]$", "c", "z"])


def names(each):
    return [frame.name for frame in each.locations]


@settings(max_examples=80)
@given(any_rows, patterns, patterns, patterns)
def test_filters(rows, focus, ignore, only):
    def has(pattern, each):
        return any(re.search(pattern, name) for name in names(each))

    expected = Counter()
    for each in rows:
        if (focus is None or has(focus, each)) and not (ignore and has(ignore, each)):
            kept = tuple(name for name in reversed(names(each)) if re.search(only or "", name))
            expected[each.thread.tid, each.stop, kept] += each.period
    made, found = profile(*rows).filter(focus=focus, ignore=ignore, only=only), Counter()
    for entry in made:
        found[entry.tid, entry.stop, tuple(frame.name for frame in entry.frames)] += entry.period
    assert found == expected
    assert all(written(write) for write in (made.write_report, made.write_pprof, made.write_flamegraph))


def test_a_pattern_that_is_none_is_an_error():
    with pytest.raises(pyunwind.Error, match="not a regular expression"):
        profile().filter(focus="f(")
    assert "not a regular expression" in cli("fold", DEMO, "--only", "f(", check=False).stderr


@settings(max_examples=80)
@given(any_rows, st.lists(st.sampled_from(["comm", "tid", "sym", "srcline"]), min_size=1, unique=True))
def test_any_keys(rows, keys):
    def key_of(each, frame):
        line = frame and (f"{frame.file or '.'}:{frame.line}" if frame.line else f"{frame.name} (no line)")
        return tuple(
            (each.thread._asdict() | {"sym": frame and frame.name, "srcline": line})[key] for key in keys
        )

    own, total, whole = Counter(), Counter(), sum(each.period for each in rows)
    for each in rows:
        found = [
            key_of(each, frame) for frame in (each.locations if {"sym", "srcline"} & {*keys} else [None])
        ]
        own.update(dict.fromkeys(found[-1:], each.period))
        total.update(dict.fromkeys(found, each.period))
    shares = profile(*rows).shares(",".join(keys))
    assert {tuple(share.keys.values()): (share.own, share.total) for share in shares} == {
        key: (own[key] / whole, total[key] / whole) for key in total
    }
    assert [share.own for share in shares] == sorted((share.own for share in shares), reverse=True)


@settings(max_examples=80)
@given(any_rows)
def test_callers_and_callees_count_each_stack_once(rows):
    rows = [*rows, row("a")]
    callers, callees, whole = Counter(), Counter(), sum(each.period for each in rows)
    for each in rows:
        chain = [
            f"[{each.stop}]" if each.stop is Stop.DUMP_EXHAUSTED else "[no caller]",
            *names(each),
            "[self]",
        ]
        places = [place for place, name in enumerate(chain) if name == "a"]
        callers.update({chain[place - 1]: each.period for place in places})
        callees.update({chain[place + 1]: each.period for place in places})
    for side, expected in (("callers", callers), ("callees", callees)):
        found = {share.keys["sym"]: share.total for share in profile(*rows).shares("sym", **{side: "a"})}
        assert found == {name: weight / whole for name, weight in expected.items()}


def test_a_function_is_named_whole_or_by_a_part_that_only_it_has():
    made = profile(row("main", "ns::parse(int)"), row("other", "ns::parse_all()"))
    assert made.shares(callers="parse(")[0].keys["sym"] == "main"
    with pytest.raises(pyunwind.Error, match=r"2 functions .* 'ns::parse\(int\)', 'ns::parse_all\(\)'"):
        made.shares(callers="parse")
    with pytest.raises(pyunwind.Error, match="no function"):
        made.shares(callees="absent")


def test_forked_workers_share_a_row_for_a_generated_function():
    made = profile(
        *(row(location("py::f", module=f"/tmp/perf-{pid}.map", kind=Kind.JIT), pid=pid) for pid in range(4))
    )
    assert [(share.keys, share.own) for share in made.shares()] == [({"dso": "[JIT]", "sym": "py::f"}, 1)]


def test_the_heading_tells_of_merging_and_filtering():
    lines = cli("report", DEMO, DEMO, "--symfs", SYMFS, "--focus", "^count_words$").stdout.splitlines()
    with pyunwind.open(DEMO, symfs=SYMFS) as recording:
        kept = sum(any(frame.name == "count_words" for frame in sample.frames) for sample in recording)
    assert re.fullmatch(rf"{2 * kept} samples of .*, merged from 2 recordings", lines[0])
    assert lines[1].startswith(f"Filters kept {kept / 265:.2%}")


def test_joined_stacks_and_frames_are_marked():
    made = profile(row(location("main", joined=True), "deep", stop=Stop.JOINED), row("main"))
    assert made.folded() == {"app;[joined];main [joined];deep": 1, "app;main": 1}
    assert b"50.00% have outer callers inferred" in written(made.write_report)


def test_two_builds_are_compared_function_by_function():
    def build(path, build_id, *functions):
        frames = [location(name, module=path, build_id=build_id) for name in functions]
        return profile(
            *(row(frames[0], frame) for frame in frames[1:]), row(location("f", module="/lib/c.so"))
        )

    before = build("/old/app-1", "11", "main", "f.isra.0", "gone", "app-1+0x10")
    after = build("/new/app-2", "22", "main", "f.constprop.1", "f.cold", "app-2+0x10")
    assert [tuple(change) for change in after.changes(before)] == [
        ("f", "app-2", 0.25, 0.5, 0.25, 0.5),
        ("gone", "app-2", 0.25, 0, 0.25, 0),
        ("[unknown]", "app-2", 0.25, 0.25, 0.25, 0.25),
        ("f", "c.so", 0.25, 0.25, 0.25, 0.25),
        ("main", "app-2", 0, 0, 0.75, 0.75),
    ]
    assert "app-1+0x10" in {change.name for change in before.changes(before)}
    table = written(after.write_diff, base=before, limit=1).decode().splitlines()
    assert table[-2].split() == [*["25.00%", "50.00%", "+25.00%"] * 2, "app-2", "f"]
    with pytest.raises(pyunwind.Error, match="cannot compare"):
        after.changes(profile(row("f"), event="faults"))


def test_the_precision_of_an_event_does_not_keep_profiles_apart():
    before, after, user = (profile(row("f"), event=name) for name in ("cycles", "cycles:ppp", "cycles:uP"))
    assert [change.name for change in after.changes(before)] == ["f"]
    with pytest.raises(pyunwind.Error, match="cannot compare"):
        user.changes(before)


@pytest.fixture
def stripped(tmp_path):
    (tmp_path / "usr/bin").mkdir(parents=True)
    run("aarch64-linux-gnu-strip", "-o", tmp_path / "usr/bin/wordcount", SYMFS / "usr/bin/wordcount")
    return tmp_path


def test_stripped_code_goes_by_function(stripped):
    listed = run("aarch64-linux-gnu-objdump", "-dF", SYMFS / "usr/bin/wordcount").stdout
    offsets = dict(re.findall(r"(?m)^\w+ <([\w.]+)> \(File Offset: (\w+)\):", listed))
    named, nameless = (
        pyunwind.profile(DEMO, symfs=symfs, inline=False).shares() for symfs in (SYMFS, stripped)
    )
    assert {share.keys["sym"]: share.total for share in nameless} == {
        f"wordcount+{offsets[share.keys['sym']]}": share.total for share in named
    }


@pytest.mark.parametrize("target", ["x86_64-linux-gnu", "aarch64-linux-gnu", "arm-linux-gnueabihf"])
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_code_without_tables_goes_by_function_too(target, level, tmp_path):
    """The symbols of the same build say where the functions are. Some end in a tail call or in `abort`."""
    source = """
        #include <stdlib.h>
        volatile long sum;
        void later(long n);
        void jumps(long n) { sum = n; later(n + 1); }
        void aborts(long n) { later(n); if (sum > 5) abort(); }
        void later(long n) { while (n--) sum += n; }
        int main(int count, char **words) { for (int i = 0; i < count; i++) aborts(i), jumps(i); }
    """
    flags = ["-fno-inline", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-fno-toplevel-reorder"]
    flags.append("-fno-reorder-functions")  # Next to the A32 of the PLT, nothing tells that main is Thumb.
    app = build(tmp_path / "app", level, *flags, source=source, compiler=f"{target}-gcc")
    run(f"{target}-strip", "-R", ".ARM.exidx", "-o", tmp_path / "bare", app)
    bare = mapped(tmp_path / "bare")
    for name in ("jumps", "later", "aborts", "main"):
        listed = run(f"{target}-objdump", f"--disassemble={name}", "--no-show-raw-insn", app).stdout
        addresses = [int(at, 16) for at in re.findall(r"(?m)^ +(\w+):\t(?!nop|\.)", listed)]
        offsets = offsets_of(app, addresses)
        assert set(function_starts(bare, unsigned(offsets), read_code=True).tolist()) == {offsets[0]}, name


@pytest.mark.parametrize("lines", [False, True])
def test_a_profile_of_all_samples_is_the_recordings_and_one_of_some_has_those(stripped, lines):
    for symfs in (SYMFS, stripped):
        with pyunwind.open(DEMO, symfs=symfs) as recording:
            samples, whole = list(recording), recording.profile(lines=lines)
        made = pyunwind.Profile.from_samples(samples, lines=lines)
        assert list(made) == list(whole)
        assert written(made.write_pprof) == written(whole.write_pprof)
    some = pyunwind.Profile.from_samples(sample._replace(period=7) for sample in samples[::5])
    assert sum(some.folded("period").values()) == 7 * 53
    assert list(pyunwind.Profile.from_samples([])) == []
    with pytest.raises(pyunwind.Error, match="one event"):
        pyunwind.Profile.from_samples([samples[0], samples[1]._replace(event="faults")])
