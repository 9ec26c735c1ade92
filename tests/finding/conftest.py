import os

import pytest
from finding.scenes import SPIN

from support.modules import build


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test runs in its own folder, which has perf's cache and debuginfod's too."""
    for variable in list(os.environ):
        if variable.startswith(("DEBUGINFOD_", "PERF_BUILDID_DIR", "XDG_CACHE_HOME")):
            monkeypatch.delenv(variable)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    return tmp_path_factory.mktemp("builds")


@pytest.fixture(scope="session")
def old(builds):
    return build(builds / "old", "-g", "-DBUILD=old", source=SPIN)


@pytest.fixture(scope="session")
def new(builds):
    """Only its names and its build id tell it from `old`."""
    return build(builds / "new", "-g", "-DBUILD=new", source=SPIN)


@pytest.fixture(scope="session")
def moved(builds):
    """Its segments take the same pages as those of `old`, but its calls lie elsewhere."""
    return build(builds / "moved", "-g", "-DBUILD=new", '-DPADDING=".fill 11, 1, 0x90"', source=SPIN)
