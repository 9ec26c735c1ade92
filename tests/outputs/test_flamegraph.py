"""The page in headless Chromium."""

import json
import os
import random
import re
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import pytest

from pyunwind.binary.module import Kind
from pyunwind.rule import Stop
from support.profiles import location, profile, row, written
from support.tools import run

DRIVER = Path(__file__).with_name("drive_page.js").read_text()
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1400,700",
    "--dump-dom",
] + ["--no-sandbox"] * (os.geteuid() == 0)

MIXED = profile(
    row("main", location("parse", file="parse.c"), location("peek", inlined=True), samples=1, period=3000),
    row("main", location("parse", file="parse.c"), samples=7, period=1000),
    row("main", "operator[]", location("sys_write", kind=Kind.KERNEL), period=2000),
    row("loop", location("py::run", kind=Kind.JIT), comm="worker", tid=2, period=2000),
    row("lost", comm="worker", tid=3, stop=Stop.DUMP_EXHAUSTED, period=2000),
)


@pytest.fixture
def browse(tmp_path):
    def observe(made, steps, **options):
        page = written(made.write_flamegraph, **options).decode()
        script = f"<script>{DRIVER}\nobserve((seen) => {{ {steps} }});</script>"
        path = tmp_path / "page.html"
        path.write_text(page.replace("<body>", f"<body>{script}", 1))
        dom = run("chromium", *FLAGS, f"--user-data-dir={tmp_path}/user", path.as_uri(), timeout=120)
        seen = json.loads(unquote(re.search(r'data-seen="([^"]*)"', dom.stdout)[1]))
        assert seen.pop("errors") == []
        return seen

    return observe


def test_tooltips_zoom_and_keyboard(browse):
    seen = browse(
        MIXED,
        """
        mouse("mousemove", "parse"); seen.tooltip = tooltip();
        mouse("click", "parse"); seen.zoomed = texts();
        press("Escape"); seen.reset = texts();
        press("ArrowUp", "ArrowUp", "ArrowRight"); seen.selected = tooltip()[0];
        press("Enter"); seen.entered = texts();
        """,
    )
    assert seen["tooltip"] == [
        "parse",
        "/bin/app",
        "parse.c",
        "Total: 40.00% (8 samples, 4,000 events)",
        "Self: 10.00% (7 samples, 1,000 events)",
    ]
    assert seen["zoomed"] == ["all", "app", "main", "parse", "peek"]
    assert len(seen["reset"]) == 12
    assert seen["selected"] == "worker"
    assert seen["entered"] == ["all", "worker", "loop", "[stack dump exhausted]", "py::run", "lost"]


def test_search_inversion_threads_and_colours(browse):
    seen = browse(
        MIXED,
        """
        const kinds = ["main", "peek", "sys_write", "py::run", "[stack dump exhausted]"];
        seen.light = kinds.map((name) => box(name).colour);
        byId("theme").click(); seen.dark = kinds.map((name) => box(name).colour);
        seen.matched = ["^p(arse|eek)", "OPERATOR[]", "(", ""].map((query) => {
          enter("search", query);
          return byId("matched").textContent;
        });
        enter("search", "main"); seen.highlighted = box("main").colour;
        press("i"); seen.leaves = drawn.filter(({ y }) => y === box("peek").y).map(({ text }) => text);
        seen.threads = [...byId("thread").options].map((option) => option.text.trim());
        enter("thread", byId("thread").options[3].value); seen.one = texts();
        """,
    )
    assert len({*seen["light"], *seen["dark"], seen["highlighted"]}) == 11
    assert seen["matched"] == ["40.00% matched", "20.00% matched", "0.00% matched", ""]
    assert seen["leaves"] == ["peek", "lost", "py::run", "sys_write", "parse"]
    assert seen["threads"] == [
        "All threads",
        "app 1/1: 60.00%",
        "worker (2 threads): 40.00%",
        "worker 1/2: 20.00%",
        "worker 1/3: 20.00%",
    ]
    assert seen["one"] == ["all", "py::run", "loop", "worker"]


def test_markup_in_any_text_stays_text(browse):
    markup = "</script><b>{data}<!--<script>"
    made = profile(row(location(markup, module=markup, file=markup), comm=f"{markup}!"), event=markup)
    steps = """
        seen.texts = texts();
        mouse("mousemove", seen.texts[2]);
        Object.assign(seen, { tooltip: tooltip(), title: document.title, bold: document.querySelector("b") });
    """
    seen = browse(made, steps, title=f"</title>{markup}")
    assert seen["texts"] == ["all", f"{markup}!", markup]
    assert seen["tooltip"][:3] == [markup] * 3
    assert (seen["title"], seen["bold"]) == (f"</title>{markup}", None)


def test_the_page_rebuilds_every_stack(browse):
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
    steps = """
        const visit = (node, path) => {
          if (node.own("period")) seen[path] = node.own("period");
          for (const child of node.children) visit(child, `${path};${child.label.name}`);
        };
        visit(root.children[0], "app");
    """
    assert browse(made, steps) == made.folded("period")


def test_no_samples(browse):
    assert browse(profile(), "press('ArrowUp', 'i'); seen.texts = texts()") == {"texts": ["No samples"]}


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
