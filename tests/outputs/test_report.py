from pyunwind.rule import Stop
from support.profiles import location, profile, row, written

RECURSIVE = profile(
    row("main", "walk", "visit", "walk", samples=1, period=600),
    row("main", "walk", "visit", samples=5, period=300),
    row("main", samples=2, period=100),
)


def report(made, **options):
    return written(made.write_report, **options).decode().splitlines()


def table(made, **options):
    lines = report(made, **options)
    return [line.split(maxsplit=4) for line in lines[lines.index("") + 2 :]]


def test_shares_go_by_period_and_count_recursion_once():
    assert table(RECURSIVE) == [
        ["60.00%", "90.00%", "1", "app", "walk"],
        ["30.00%", "90.00%", "5", "app", "visit"],
        ["10.00%", "100.00%", "2", "app", "main"],
    ]


def test_sorting_by_total_and_limiting():
    assert [line[-1] for line in table(RECURSIVE, sort="total", limit=2)] == ["main", "walk", "more"]


def test_functions_are_told_apart_by_module_but_not_by_line():
    made = profile(
        row(location("f", line=1)), row(location("f", line=2)), row(location("f", module="/lib/x.so")), row()
    )
    assert table(made) == [["50.00%", "50.00%", "2", "app", "f"], ["25.00%", "25.00%", "1", "x.so", "f"]]


def test_a_function_is_marked_only_if_it_is_always_inlined():
    made = profile(row("both", location("both", inlined=True), location("always", inlined=True)))
    assert [line[-1] for line in table(made)] == ["always (inlined)", "both"]


def test_long_names_fit_the_terminal_and_keep_both_ends():
    made = profile(row(location(f"start{'x' * 300}end", module=f"/lib/{'m' * 90}.so")))
    lines = report(made, width=80)
    assert max(map(len, lines)) == 80
    assert " start" in lines[-1] and lines[-1].endswith("end")
    assert "x" * 300 in report(made)[-1]


def test_escapes_do_not_reach_the_terminal():
    made = profile(row(location("f\x1b[2J", module="/lib/\x9bm")), event="e\x07")
    assert all(line.isprintable() for line in report(made))


def test_the_summary_owns_up_to_unfinished_stacks():
    made = profile(
        row("f", samples=3, period=3 * 10**9),
        row("g", stop=Stop.BINARY_MISSING, period=10**9),
        event="cpu-clock",
        unit="nanoseconds",
    )
    assert report(made)[:2] == [
        "4 samples of cpu-clock, 4.000 s",
        "25.00% lack their outer callers: binary missing",
    ]


def test_without_periods_shares_go_by_samples():
    made = profile(row("f", samples=3, period=0), row("g", period=0))
    assert [line[0] for line in table(made)] == ["75.00%", "25.00%"]


def test_no_samples():
    assert report(profile())[0] == "0 samples of cycles"
    assert table(profile()) == []
