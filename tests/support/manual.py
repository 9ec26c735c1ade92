"""Reading the manual's pages."""

import re

from support.tools import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"(?ms)^```([^\n]*)\n(.*?)^```$")


def page_name(page):
    return str(page.relative_to(ROOT))


def prose(page):
    """Return a page without its fenced blocks."""
    return FENCED.sub("", page.read_text())


def section(name, heading):
    """Return the text under a heading of docs/NAME.md, up to the next heading of its level."""
    text = prose(ROOT / f"docs/{name}.md")
    return re.search(rf"(?ms)^## {re.escape(heading)}$(.*?)(?=^## |\Z)", text)[1]


def quoted(text):
    """Return the words that stand in backticks."""
    return {word for span in re.findall(r"`([^`]+)`", text) for word in re.findall(r"[\w-]+", span)}


def table(text):
    """Return the first table's rows, each a dict by the column headings."""
    lines = re.search(r"(?m)(^\|.*\n)+", text)[0].splitlines()
    headings, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(headings, row, strict=True)) for row in rows]
