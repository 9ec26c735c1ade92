import pickle
from concurrent.futures import ProcessPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyunwind.errors import Error
from pyunwind.outputs.profile import Profile
from pyunwind.profiles import weighted
from support.profiles import any_rows, profile, row, written


def outputs(made):
    writers = (made.write_folded, made.write_report, made.write_flamegraph, made.write_pprof)
    return [written(write) for write in writers]


@settings(max_examples=60)
@given(any_rows, st.randoms())
def test_the_order_and_split_of_rows_change_no_output(rows, random):
    expected = outputs(profile(*rows))
    random.shuffle(rows)
    cut = random.randint(0, len(rows))
    merged = profile(*rows[:cut]).compact() + pickle.loads(pickle.dumps(profile(*rows[cut:])))
    assert outputs(merged) == expected
    assert outputs(merged.compact()) == expected


def test_sum_and_merge_add_weights_and_leave_their_inputs_alone():
    parts = [profile(row("main", "f", samples=2)), profile(row("main", "g"), row("main", "f", samples=3))]
    expected = {"app;main;f": 5, "app;main;g": 1}
    assert sum(parts).folded() == Profile.merge(iter(parts)).folded() == expected
    assert parts[0].folded() == {"app;main;f": 2}


@pytest.mark.parametrize(("event", "unit"), [("instructions", "count"), ("cycles", "nanoseconds")])
def test_different_events_are_not_mixed(event, unit):
    with pytest.raises(Error, match=rf"cycles \(count\) and {event} \({unit}\)"):
        profile(row("f")) + profile(row("f"), event=event, unit=unit)


def test_an_empty_profile_adds_to_any_other():
    empty, full = Profile.empty("cpu-clock", "nanoseconds"), profile(row("f"))
    for merged in (empty + full, full + empty):
        assert (merged.event, merged.unit, merged.folded()) == ("cycles", "count", {"app;f": 1})
    assert Profile.merge([]).folded() == {}


def test_adding_something_else_is_a_type_error():
    with pytest.raises(TypeError):
        profile(row("f")) + 1
    with pytest.raises(TypeError):
        1 + profile(row("f"))


def test_compact_keeps_each_thing_once():
    compacted = profile(row("main", "f"), row("main", "g"), row("main", "f", samples=4)).compact()
    assert compacted.locations.names.items() == ["f", "g", "main"]
    assert len(compacted.threads) == 1
    assert sorted(compacted.tallies.samples) == [1, 5]


@pytest.mark.parametrize("add_up", [sum, Profile.merge])
def test_many_additions_do_not_pile_up_rows(add_up, monkeypatch):
    monkeypatch.setattr(weighted, "LOOSE_FRAMES", 300)
    total = add_up(profile(row("main", "f"), row("main", "g")) for _ in range(200))
    assert len(total.tallies.frames) <= 30
    assert total.folded() == {"app;main;f": 200, "app;main;g": 200}


def test_large_periods_are_not_rounded():
    made = profile(row("f", period=1 << 60), row("f", period=1))
    assert made.folded("period") == {"app;f": (1 << 60) + 1}


@pytest.mark.parametrize("count", [256, 257, 65536, 65537])
def test_location_numbers_survive_narrowing(count):
    names = [f"f{index}" for index in range(count)]
    made = pickle.loads(pickle.dumps(profile(row(*names))))
    assert made.folded() == {";".join(["app", *names]): 1}


def test_a_profile_crosses_processes():
    with ProcessPoolExecutor(1) as pool:
        assert pool.submit(sum, [profile(row("f"))] * 2).result().folded() == {"app;f": 2}
