"""The manual's links lead somewhere, and its lists are those of the product."""

import inspect
import json
import re

import pytest

import pyunwind
from pyunwind.arch import architectures
from pyunwind.cli.arguments import COMMANDS
from pyunwind.compat import simpleperf
from pyunwind.native.cursor import BaseCursor
from pyunwind.outputs.script.fields import FIELDS
from support.known import DEMO
from support.manual import PAGES, page_name, prose, quoted, section, table
from support.tools import ROOT, cli

LINK = r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)"
FLAG = r"(?<![\w-])--?[a-zA-Z][\w-]*"
NARROW = "32-bit processes on its kernel"


def manual():
    return "".join(prose(page) for page in PAGES if page.parent.name == "docs")


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def flags_of(command):
    options = re.findall(r"(?m)^  (-.*?)(?:  |$)", cli(command, "--help").stdout)
    return set(re.findall(FLAG, " ".join(options)))


def by_architecture(heading):
    """A row of the support matrix may stand for both byte orders."""
    rows = table(section("support-matrix", heading))
    return {name: row for row in rows for name in row["Architecture"].split(", ")}


def keys(value):
    if isinstance(value, dict):
        return {*value, *keys(list(value.values()))}
    return set().union(*map(keys, value)) if isinstance(value, list) else set()


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_resolve(page):
    for path, anchor in re.findall(LINK, prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = {ROOT / path for path, _ in re.findall(LINK, prose(ROOT / "README.md"))}
    assert set(PAGES) - linked == {ROOT / "README.md"}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_described(command):
    assert flags_of(command) - quoted(manual()) == set()


def test_no_flag_is_described_that_is_gone():
    rows = re.findall(r"(?m)^\| (`-[^|]*)", manual())
    assert set(re.findall(FLAG, " ".join(rows))) <= set().union(*map(flags_of, COMMANDS))


def test_every_field_is_described():
    assert quoted(prose(ROOT / "docs/script.md")) >= FIELDS


def test_every_variable_is_described():
    source = "".join(path.read_text() for path in (ROOT / "pyunwind").rglob("*.py"))
    variables = set(re.findall(r'(?<!")"((?:PYUNWIND|DEBUGINFOD|PERF|XDG)_[A-Z_]+)"', source))
    assert variables
    assert variables <= quoted(section("commands", "Environment") + section("binaries", "debuginfod"))


def test_every_public_name_is_described():
    classes = (
        *(pyunwind.Recording, pyunwind.Frame, pyunwind.Sample, pyunwind.Profile, pyunwind.Unwinder),
        *(pyunwind.AddressSpace, pyunwind.Registers, BaseCursor, simpleperf.ReportLib),
    )
    names = {*pyunwind.__all__, *pyunwind.Sample._fields, *inspect.signature(pyunwind.open).parameters}
    names |= {name for public in classes for name in vars(public) if not name.startswith("_")}
    assert names - quoted(manual()) <= {"source"}


def test_every_stop_reason_and_method_is_described():
    for stop in pyunwind.Stop:
        assert f"| `{stop}` | `{stop.name}` |" in section("broken-stacks", "Stop reasons")
    rows = table(section("broken-stacks", "How frames are found"))
    assert {name.strip("`") for row in rows for name in row["Method"].split(", ")} == set(pyunwind.Method)


def test_every_key_of_the_json_is_described():
    assert keys(json.loads(cli("doctor", "--json", DEMO).stdout)) <= quoted(section("broken-stacks", "JSON"))


def test_the_matrix_agrees_with_doctor():
    found = json.loads(cli("doctor", "--backends", "--json").stdout)
    rows = by_architecture("Backends")
    assert rows.keys() == found.keys()
    # A library that is not installed here is still supported.
    for arch, backends in found.items():
        for backend, cell in backends.items():
            supported = cell["available"] or f"does not have {arch}" not in cell["reason"]
            assert rows[arch][backend] == ("yes" if supported else "no"), (arch, backend)


def test_the_matrix_agrees_with_the_architectures():
    narrow = {
        name: dict(zip(row["Architecture"].split(", "), row[NARROW].split(", "), strict=False)).get(name)
        or None
        for name, row in by_architecture("Backends").items()
    }
    assert narrow == {arch.name: arch.compat for arch in architectures()}
    assert by_architecture("How each is tested").keys() == narrow.keys()
