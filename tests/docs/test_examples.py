"""The manual's examples run, each in a new folder with the demo recording and a program named `app`.

A block fenced as `sh` or `python` must succeed. In one fenced as `console`, what follows a `$ command` must
be its output, with `...` standing for anything. A block that cannot run here (an install, a make target,
another machine, a runtime that CI lacks) has `untested` after its language. Of an indented block, the lines
that call `pyunwind` or `python -c` run.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from support.manual import FENCED, PAGES, page_name, prose
from support.tools import ROOT, need, run

TOOLS = {"perf": r"(?m)^perf |stackcollapse\.py", "go": r"(?m)^go "}
APP = '#!/bin/sh\ni=0\nwhile [ "$i" -lt 50000 ]; do i=$((i + 1)); done\n'


def examples(language):
    for page in PAGES:
        blocks = FENCED.findall(page.read_text())
        blocks += [("sh", line) for line in re.findall(r"(?m)^    ((?:pyunwind|python -c) .*)", prose(page))]
        for number, code in enumerate((code for fence, code in blocks if fence == language), 1):
            yield pytest.param(code, id=f"{page_name(page)}-{number}")


@pytest.fixture
def in_scratch(tmp_path):
    demo = shutil.copytree(ROOT / "docs/demo", tmp_path / "docs/demo")
    shutil.copy(demo / "perf.data", tmp_path)
    shutil.copytree(demo / "sysroot", tmp_path / "sysroot")
    (tmp_path / "build").mkdir()
    (tmp_path / "app").write_text(APP)
    (tmp_path / "app").chmod(0o755)
    # perf fills a cache under HOME, and the user's own could hold the files that an example goes without.
    environment = os.environ | {
        "HOME": str(tmp_path),
        "PERF_BUILDID_DIR": str(tmp_path / ".debug"),
        "DEBUGINFOD_URLS": "",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    return lambda *command: run(*command, cwd=tmp_path, env=environment, input="", timeout=300).stdout


def shell(in_scratch, code):
    for tool, use in TOOLS.items():
        if re.search(use, code):
            need(tool)
    # If its stdout is a pipe, `perf record` writes the recording there.
    return in_scratch("bash", "-e", "-o", "pipefail", "-c", f"{{\n{code}\n}} > printed; cat printed")


def trimmed(text):
    return "\n".join(line.rstrip() for line in text.rstrip().splitlines())


@pytest.mark.parametrize("code", list(examples("sh")))
def test_commands_succeed(code, in_scratch):
    shell(in_scratch, code)


@pytest.mark.parametrize("code", list(examples("console")))
def test_commands_print_what_is_shown(code, in_scratch):
    for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", code):
        pattern = ".*".join(map(re.escape, trimmed(shown).split("...")))
        printed = trimmed(shell(in_scratch, command))
        assert re.fullmatch(pattern, printed, re.DOTALL), printed


@pytest.mark.parametrize("code", list(examples("python")))
def test_programs_succeed(code, in_scratch, tmp_path):
    (tmp_path / "example.py").write_text(code)
    in_scratch(sys.executable, "example.py")


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_no_example_escapes_by_its_language(page):
    languages = {fence.removesuffix(" untested") for fence, _ in FENCED.findall(page.read_text())}
    assert languages <= {"sh", "console", "python", "text"}
