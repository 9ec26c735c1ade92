"""Building the package on machines that lack something."""

import os
import shutil
import socket
import subprocess
import sys
import zipfile

import pytest

from support.tools import PYUNWIND, ROOT, need, run

BUILD_WHEEL = "from setuptools import build_meta; build_meta.build_wheel('dist')"


@pytest.fixture
def build(tmp_path):
    """Build a wheel from a copy of the sources, with an empty cache and no tarball."""
    for name in ("pyunwind", "ci", "stubs"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("lib", "__pycache__"))
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)

    def build(**variables):
        defaults = {
            "XDG_CACHE_HOME": str(tmp_path / "cache"),
            "PYUNWIND_LIBUNWIND_TARBALL": str(tmp_path / "absent.tar.gz"),
            "PYUNWIND_REQUIRE_NATIVE": "",
        }
        environment = os.environ | defaults | variables
        return run(sys.executable, "-c", BUILD_WHEEL, cwd=tmp_path, env=environment, check=False)

    return build


def bundled(directory):
    (wheel,) = directory.glob("dist/pyunwind-*-py3-none-linux_*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(directory / "site")
    return sorted(path.name for path in directory.glob("site/pyunwind/native/lib/*"))


def need_build_tools():
    for tool in ("cc", "make", "patch"):
        need(tool)


def test_without_a_compiler_the_package_still_unwinds(build, tmp_path):
    done = build(CC="no-such-compiler")
    assert done.returncode == 0, done.stderr
    assert "cannot run no-such-compiler" in done.stderr
    assert bundled(tmp_path) == []
    demo = ["-i", ROOT / "docs/demo/perf.data", "--symfs", ROOT / "docs/demo/sysroot"]
    # `python -m` takes the package from its working directory first.
    folded = subprocess.check_output([*PYUNWIND, "fold", *demo], cwd=tmp_path / "site", text=True)
    assert "_start;main;compose_text;write_word" in folded


def test_silent_network_costs_only_libunwind(build, tmp_path):
    need_build_tools()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/libunwind.tar.gz"
        done = build(PYUNWIND_LIBUNWIND_TARBALL=url, no_proxy="127.0.0.1")
    assert done.returncode == 0, done.stderr
    assert "timed out" in done.stderr
    assert bundled(tmp_path) == ["libcapture.so"]


@pytest.mark.parametrize(("contents", "cause"), [(None, "No such file"), (b"other bytes", "SHA-256")])
def test_release_fails_without_the_right_tarball(build, tmp_path, contents, cause):
    need_build_tools()
    tarball = tmp_path / "libunwind.tar.gz"
    if contents:
        tarball.write_bytes(contents)
    done = build(PYUNWIND_REQUIRE_NATIVE="1", PYUNWIND_LIBUNWIND_TARBALL=str(tarball))
    assert done.returncode != 0
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.glob("dist/*.whl"))
