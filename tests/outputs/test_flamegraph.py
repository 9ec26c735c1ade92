"""The page in headless Chromium and Firefox."""

import itertools
import random
import re
import sys
import zipfile
from html.parser import HTMLParser
from pathlib import Path

import pytest

import pyunwind
from pyunwind.binary.module import Kind
from pyunwind.rule import Stop
from support.browsers import ENTER, ESCAPE, RIGHT, UP, Chromium, Firefox
from support.known import DEMO
from support.profiles import location, profile, row, written
from support.tools import ROOT, run

DRIVER = Path(__file__).with_name("drive_page.js").read_text()
MIXED = profile(
    row("main", location("parse", file="parse.c"), location("peek", inlined=True), samples=1, period=3000),
    row("main", location("parse", file="parse.c"), samples=7, period=1000),
    row("main", "operator[]", location("sys_write", kind=Kind.KERNEL), period=2000),
    row("loop", location("py::run", kind=Kind.JIT), comm="worker", tid=2, period=2000),
    row("lost", comm="worker", tid=3, stop=Stop.DUMP_EXHAUSTED, period=2000),
)
DEEP = profile(row(*(f"f{depth}" for depth in range(200))))
# A fifth of the weight is in leaves that are each narrower than a pixel.
SCATTERED = profile(
    row("main", "hot", period=8000), *(row("main", f"leaf{n:04}", period=1) for n in range(2000))
)


@pytest.fixture(scope="module", params=[Chromium, Firefox])
def browser(request, tmp_path_factory):
    started = request.param(tmp_path_factory.mktemp("browser"))
    started.resize(1400, 800)
    yield started
    started.close()


class Page:
    def __init__(self, browser, folder):
        self.browser, self._paths = browser, (folder / f"{number}.html" for number in itertools.count())

    def open(self, made, **options):
        path = next(self._paths)
        text = written(made.write_flamegraph, **options).decode()
        path.write_text(text.replace("<body>", f"<body><script>{DRIVER}</script>", 1))
        self.browser.point(0, 0)
        self.browser.open(path.as_uri())

    def __getitem__(self, expression):
        return self.browser.run(f"await settled(); return {expression};")

    def point(self, name, clicks=0):
        self.browser.point(*self[f"placeOf({name!r})"], clicks)

    def tap(self, name):
        self.browser.tap(*self[f"placeOf({name!r})"])

    def press(self, *keys):
        for key in keys:
            self.browser.press(key)

    def matched(self, query):
        self[f"enter('search', {query!r})"]
        return self["byId('problem').textContent + byId('matched').textContent"]


@pytest.fixture
def page(browser, tmp_path):
    opened = Page(browser, tmp_path)
    yield opened
    assert opened["errors"] == []


def test_tooltips_zoom_and_keyboard(page):
    page.open(MIXED)
    page.point("parse")
    figures = ["Total: 40.00% (8 samples, 4,000 events)", "Self: 10.00% (7 samples, 1,000 events)"]
    assert page["tooltip()"] == ["parse", "/bin/app", "parse.c", *figures]
    page.point("parse", clicks=1)
    assert page["texts()"] == ["all", "app", "main", "parse", "peek"]
    page.browser.point(0, 0)
    page.press(ESCAPE)
    assert len(page["texts()"]) == 12
    page.press(UP, UP, RIGHT)
    assert page["tooltip()[0]"] == "worker"
    assert page["getComputedStyle(byId('scroller')).outlineStyle"] == "solid"
    page.press(ENTER)
    assert page["texts()"] == ["all", "worker", "loop", "[stack dump exhausted]", "py::run", "lost"]


def test_inversion_threads_and_colours(page):
    page.open(MIXED)
    colours = (
        "['main', 'peek', 'sys_write', 'py::run', '[stack dump exhausted]'].map((name) => box(name).colour)"
    )
    light = page[colours]
    page["byId('theme').click()"]
    dark = page[colours]
    page.matched("main")
    assert len({*light, *dark, page["box('main').colour"]}) == 11
    page.press("i")
    leaves = page["drawn.filter(({ y }) => y === box('peek').y).map(({ text }) => text)"]
    assert leaves == ["peek", "lost", "py::run", "sys_write", "parse"]
    page.point("peek")
    assert page["tooltip().slice(2)"] == ["Self: 30.00% (1 sample, 3,000 events)"]
    assert page["[...byId('thread').options].map((option) => option.text.trim())"] == [
        "All threads",
        "app 1/1: 60.00%",
        "worker (2 threads): 40.00%",
        "worker 1/2: 20.00%",
        "worker 1/3: 20.00%",
    ]
    assert page["enter('thread', byId('thread').options[3].value).then(texts)"] == [
        "all",
        "py::run",
        "loop",
        "worker",
    ]


def test_a_search_is_text_unless_it_can_only_be_an_expression(page):
    page.open(MIXED)
    expected = {
        "^p(arse|eek)": 40,
        "OPERATOR[]": 20,
        "[stack dump exhausted]": 20,
        "[unknown]": 0,
        "[u8]": 0,
        "(": 0,
    }
    assert {query: page.matched(query) for query in expected} == {
        query: f"{share:.2f}% matched" for query, share in expected.items()
    }
    assert page.matched("") == ""
    assert page.matched("(parse|").startswith("Invalid expression: ")
    assert page.matched("pe[a-e]k") == "0.00% matched"
    page["byId('regex').click()"]
    assert page["byId('matched').textContent"] == "30.00% matched"
    page.point("main", clicks=1)
    assert page["byId('matched').textContent"] == "50.00% of the zoom matched, 30.00% of all"


def test_an_expression_that_backtracks_for_ever_leaves_the_page_usable(page):
    page.open(profile(row("a" * 100 + "!"), row("llvm::Pass::run")))
    page.press("/", *"(a+)+$")
    assert page.browser.run("return byId('matched').getAttribute('aria-busy')") == "true"
    page.browser.run("await enter('search', '.*llvm.*Pass.*run.*')")
    assert page["byId('matched').textContent"] == "50.00% matched"


def test_reload_and_back_restore_the_view(page):
    state = "[texts(), byId('thread').selectedIndex, byId('search').value, byId('matched').textContent]"
    page.open(MIXED)
    first = page[state]
    page["enter('thread', byId('thread').options[1].value)"]
    page.press("/", *"peek")
    page.point("parse", clicks=1)
    page.press("i")
    last = page[state]
    assert last[0][:3] == ["all under parse", "peek", "parse"]
    assert last[1:] == [1, "peek", "75.00% of the zoom matched, 50.00% of all"]
    page.browser.reload()
    assert page[state] == last
    assert page["back().then(texts)"] == ["all", "app", "main", "parse", "peek"]
    for _ in ("zoom", "search", "thread"):
        page["back()"]
    assert page[state] == first
    page["location.hash = 'zoom=9999.x&leaves=9999&thread=77&part=5.9&before=true'"]
    assert page[state] == first


def test_narrow_frames_are_drawn_together_and_can_be_found(page):
    page.open(SCATTERED)
    page.press("i")
    page.point("2,000 narrow frames")
    assert page["tooltip()[1]"] == "Together: 20.00% (2,000 samples, 2,000 events)"
    page.point("2,000 narrow frames", clicks=1)
    assert "hot" not in page["texts()"]
    page.press(ESCAPE, "i")
    page.matched("leaf170[05]$")
    assert page["marks.map(({ width }) => width)"] == [2]
    visited = []
    for key in "nnnN":
        page.press(key)
        visited.append(page["tooltip()[0]"])
        assert visited[-1] in page["texts()"]
    assert visited == ["leaf1700", "leaf1705", "leaf1700", "leaf1705"]
    assert page["byId('matched').textContent"].endswith("(2 of 2)")


def test_a_double_click_zooms_once(page):
    page.open(DEEP)
    page.point("f20", clicks=2)
    assert page["chart.focus.label.name"] == "f20"


def test_a_tap_shows_the_figures_and_a_second_one_zooms(page):
    page.open(MIXED)
    page.tap("parse")
    assert page["[tooltip()[0], texts().length]"] == ["parse", 12]
    page.tap("parse")
    assert page["texts()"] == ["all", "app", "main", "parse", "peek"]


def test_scrolling_renews_the_tooltip_and_resizing_keeps_the_place(page):
    page.open(DEEP)
    page.point("f10")
    page["byId('scroller').scrollTop -= 30 * LEVEL_HEIGHT"]
    assert page["tooltip()[0]"] == "f40"
    page.browser.resize(900, 600)
    assert page["texts()[0]"] == "f28"
    page.browser.resize(1400, 800)
    assert page["texts()[0]"] == "f28"


def test_a_long_name_is_cut_with_a_sign_and_can_be_copied(page):
    name = "x" * 999 + "!"
    page.open(profile(row(name)))
    page.point(page["texts()[2]"])
    shown, note, *_ = page["tooltip()"]
    assert shown == "x" * 400 + "…"
    assert note.startswith("600 more characters")
    page.press("c")
    assert page["copied"] == name


def test_shortening_keeps_what_names_the_function(page):
    expected = {
        "core::ptr::drop_in_place::<alloc::vec::Vec<u8>>": ["core::ptr::drop_in_place", "drop_in_place"],
        "f::<fn(u8) -> u8>": ["f", "f"],
        "<alloc::vec::Vec<T> as core::ops::Drop>::drop": ["alloc::vec::Vec::drop", "drop"],
        "std::rt::start::{closure#0}": ["std::rt::start::{closure#0}", "start::{closure#0}"],
        "llvm::(anonymous namespace)::Pass::run(llvm::Module&) const": ["llvm::Pass::run", "run"],
        "void std::sort<int*>(int*, int*)": ["std::sort", "sort"],
        "py::gen.<locals>.<genexpr>:/app/main.py": [
            "py::gen.<locals>.<genexpr>",
            "gen.<locals>.<genexpr>",
            "<genexpr>",
        ],
        "Object.<anonymous>": [],
        "python3.11+0x180e30": ["+0x180e30"],
    }
    page.open(MIXED)
    assert page[f"{list(expected)}.map((name) => shorterNames(name).slice(1))"] == list(expected.values())


def test_the_page_names_its_recording_and_accounts_for_unfinished_stacks(page):
    with pyunwind.open(DEMO) as recording:
        page.open(recording.profile())
    assert page["document.title"] == str(DEMO)
    assert page["byId('unfinished').innerText"].startswith(
        "100.00% of the stacks are unfinished: binary missing"
    )
    assert "--symfs" in page["byId('account').textContent"]


def test_joined_stacks_and_frames_are_marked(page):
    page.open(profile(row(location("main", joined=True), "deep", stop=Stop.JOINED)))
    assert page["[texts(), byId('unfinished').hidden]"] == [["all", "app", "[joined]", "main", "deep"], True]
    assert page["box('main').colour !== box('deep').colour"]
    page.point("main")
    assert page["tooltip()[1]"].startswith("Joined")


def test_a_comparison_colours_by_change_and_can_show_what_is_gone(page):
    before = profile(row("main", "gone"), row("main", "same"), row("main", "grows", samples=2))
    after = profile(row("main", "same", comm="app2", samples=2), row("main", "grows", comm="app2", samples=6))
    page.open(after, base=before)
    page.point("grows")
    assert page["tooltip().at(-1)"] == "Before 50.00%, after 75.00%: +25.00%"
    assert page["texts()"] == ["all", "app2", "main", "grows", "same"]
    page["byId('before').click()"]
    (red, _, blue), same, gone = (
        bytes.fromhex(page[f"box({name!r}).colour"][1:]) for name in ("grows", "same", "gone")
    )
    assert red > blue and len(set(same)) == 1 and gone[2] > gone[0]


def test_markup_in_any_text_stays_text(page):
    markup = "</script><b>{data}<!--<script>"
    made = profile(row(location(markup, module=markup, file=markup), comm=f"{markup}!"), event=markup)
    made.provenance = made.provenance._replace(accounts=((1, markup),))
    page.open(made, title=f"</title>{markup}")
    assert page["texts()"] == ["all", f"{markup}!", markup]
    page.point(markup)
    assert page["tooltip().slice(0, 3)"] == [markup] * 3
    assert page["[document.title, document.querySelector('b')]"] == [f"</title>{markup}", None]


def test_the_page_rebuilds_every_stack(page):
    rng = random.Random(1)
    stops = [Stop.COMPLETE, Stop.DEPTH_LIMIT]
    rows = [
        row(
            *rng.choices("abc", k=rng.randrange(7)),
            tid=rng.randrange(3),
            stop=rng.choice(stops),
            period=1 << 33,
        )
        for _ in range(2000)
    ]
    made = profile(*rows, row(*["deep"] * 1500))
    page.open(made)
    steps = """
        const seen = {};
        const visit = (node, path) => {
          if (node.ownRows.length) seen[path] = stacks.weightOf(node.ownRows);
          for (const child of node.children) visit(child, `${path};${child.label.name}`);
        };
        visit(root.children[0], "app");
        return seen;
    """
    assert page.browser.run(steps) == made.folded("period")


def test_no_samples(page):
    page.open(profile())
    page.press(UP, ENTER, "i", "n")
    assert page["texts()"] == ["No samples"]


def test_a_notebook_gets_the_page_in_one_sandboxed_frame():
    made = profile(row('"></iframe><b>&amp;'))
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(made._repr_html_())
    [(tag, attributes)] = tags
    assert (tag, attributes["sandbox"]) == ("iframe", "allow-scripts")
    assert attributes["srcdoc"] == written(made.write_flamegraph).decode()
    assert not re.search(r"https?:|src=|href=", attributes["srcdoc"])


def test_the_page_is_written_from_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "package.zip", "w") as archive:
        for path in (ROOT / "pyunwind").rglob("*"):
            if path.suffix in (".py", ".js", ".css", ".html"):
                archive.write(path, path.relative_to(ROOT))
    script = """if True:
        import sys
        sys.path.insert(0, "package.zip")
        import pyunwind
        assert "package.zip" in pyunwind.__file__
        pyunwind.Profile.empty("cycles").write_flamegraph(sys.stdout)
    """
    assert (
        run(sys.executable, "-c", script, cwd=tmp_path).stdout == written(profile().write_flamegraph).decode()
    )
