import pytest

from pyunwind.errors import BackendError
from pyunwind.native import libdw_abi as libdw
from support.modules import INLINING, build


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """Keep the user's caches and servers out."""
    for variable in ("DEBUGINFOD_URLS", "DEBUGINFOD_CACHE_PATH", "XDG_CACHE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PERF_BUILDID_DIR", str(tmp_path_factory.getbasetemp() / "no-cache"))


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    return build(tmp_path_factory.mktemp("program") / "app", "-g", "-Wl,--build-id")


@pytest.fixture(scope="session")
def rebuilt(tmp_path_factory):
    """Another build, whose code takes more pages."""
    source = INLINING.replace("hidden", "never_ran") + 'asm(".text; .fill 20000");'
    return build(tmp_path_factory.mktemp("rebuilt") / "app", "-g", "-Wl,--build-id", source=source)


@pytest.fixture(params=["libdw", "pyelftools"])
def dwarf_library(request, monkeypatch):
    if request.param == "pyelftools":
        monkeypatch.setenv("PYUNWIND_LIBDW", "/no/such/libdw.so")
        return
    try:
        libdw.load()
    except BackendError:
        pytest.skip("libdw is not installed")
