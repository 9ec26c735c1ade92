"""The package works when it is imported from a zip file, as Spark and zipapp ship it."""

import json
import os
import sys
import zipfile

import pytest

from support.known import DEMO
from support.tools import ROOT, cli, run

RECORDING = [DEMO, "--symfs", DEMO.parent / "sysroot"]


@pytest.fixture(scope="module")
def zipped(tmp_path_factory):
    """Runs Python where only the zip has the package."""
    folder = tmp_path_factory.mktemp("zip")
    with zipfile.PyZipFile(folder / "package.zip", "w") as archive:
        for parent, _, names in os.walk(ROOT / "pyunwind", followlinks=True):
            for path in (os.path.join(parent, name) for name in names if not name.endswith(".pyc")):
                archive.write(path, os.path.relpath(path, ROOT))
    environment = os.environ | {"PYTHONPATH": str(folder / "package.zip")}
    return lambda *arguments: run(sys.executable, *arguments, cwd=folder, env=environment).stdout


def test_the_bundled_libraries_and_the_stub_load(zipped):
    program = """
import pyunwind
stack = pyunwind.capture(backend="libunwind", stack_size=1 << 20)
print(".zip/" in pyunwind.__file__, stack.frames[0].name, stack.frames[1].backend, stack.stop)
"""
    assert zipped("-c", program) == "True pyunwind_capture libunwind complete\n"
    assert json.loads(zipped("-m", "pyunwind", "doctor", "--backends", "--json"))["arm"]["libunwind"][
        "available"
    ]


@pytest.mark.parametrize("command", [["fold", "--backend", "libunwind"], ["flamegraph", "-o", "-"]], ids=str)
def test_commands_print_the_same(zipped, command):
    assert zipped("-m", "pyunwind", *command, *RECORDING) == cli(*command, *RECORDING).stdout


def test_a_perf_script_finds_perfs_modules(zipped, tmp_path):
    script = tmp_path / "count.py"
    script.write_text("from Core import *\nfrom Util import *\ndef trace_end(): print(nsecs(1, 2))\n")
    assert zipped("-m", "pyunwind", "script", "-s", script, *RECORDING) == "1000000002\n"
