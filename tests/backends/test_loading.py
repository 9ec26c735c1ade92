import os
import shutil
import sys
from ctypes.util import find_library

import pytest

from pyunwind import backends
from pyunwind.arch import named
from pyunwind.errors import BackendError
from support import cfiwriter as w
from support.cfiwriter import X86_64
from support.tools import ROOT, run


def test_auto_falls_back_as_libraries_are_hidden(monkeypatch, tmp_path):
    chosen = [w.backend("libunwind") and w.backend("libdw") and backends.load("auto", X86_64).name]
    monkeypatch.setenv("PYUNWIND_LIBDW", str(tmp_path / "none"))
    chosen.append(backends.load("auto", X86_64).name)
    monkeypatch.setenv("PYUNWIND_LIBUNWIND_DIR", "none")
    chosen.append(backends.load("auto", X86_64).name)
    assert chosen == ["libdw", "libunwind", "python"]


@pytest.mark.parametrize(("name", "package"), [("libdw", "libdw1"), ("libunwind", "libunwind8")])
@pytest.mark.parametrize("content", [None, b"not a library"], ids=["missing", "damaged"])
def test_a_backend_that_cannot_load_says_what_to_install(name, package, content, monkeypatch, tmp_path):
    path = tmp_path / "libunwind-x86_64.so"
    if content:
        path.write_bytes(content)
    monkeypatch.setenv("PYUNWIND_LIBDW", str(path))
    monkeypatch.setenv("PYUNWIND_LIBUNWIND_DIR", "none")
    with pytest.raises(BackendError, match=f"^[^\n]*{name}[^\n]*install [^\n]*{package}[^\n]*$"):
        backends.load(name, X86_64)


def test_the_environment_comes_first_but_another_targets_library_is_passed_over(monkeypatch, tmp_path):
    shutil.copy(w.backend("libunwind", named("arm")).library, tmp_path / "libunwind-arm.so")
    shutil.copy(w.backend("libunwind", named("aarch64")).library, tmp_path / "libunwind-x86_64.so")
    monkeypatch.setenv("PYUNWIND_LIBUNWIND_DIR", str(tmp_path))
    assert backends.load("libunwind", named("arm")).library == str(tmp_path / "libunwind-arm.so")
    assert not backends.load("libunwind", X86_64).library.startswith(str(tmp_path))


def test_an_architecture_that_libunwind_lacks_names_the_others():
    with pytest.raises(BackendError, match="s390x; use libdw or python"):
        backends.load("libunwind", named("s390x"))


def test_an_unknown_backend_lists_the_known():
    with pytest.raises(BackendError, match="auto, libdw, libunwind, python"):
        backends.load("gdb", X86_64)


def test_without_bundled_libraries_the_systems_libunwind_steps(monkeypatch):
    if not find_library("unwind-x86_64"):
        pytest.skip("libunwind8 is not installed")
    monkeypatch.delenv("PYUNWIND_LIBUNWIND_DIR", raising=False)
    # In this process the loader would answer with the bundled library, which has the same soname.
    script = """
from pyunwind.native import libunwind_abi
from support import cfiwriter as w
bundled = libunwind_abi.bundled
libunwind_abi.bundled = lambda name: bundled("absent")
backend = w.backend("libunwind")
print(backend.library, backend.step(w.entry(w.def_cfa_offset(16)), w.START, w.frame()).return_address)
"""
    library, return_address = run(sys.executable, "-c", script, cwd=ROOT / "tests").stdout.split()
    assert os.path.isfile(library)
    assert (library.endswith(".so.8"), int(return_address)) == (True, 0x4011)


def test_libdw_does_not_look_for_debug_information_where_it_fails():
    w.backend("libdw")
    script = """
from support import cfiwriter as w
unreadable = w.entry(b"\\x2c")
w.backend("libdw").step(unreadable, w.START, w.frame())
print(open("/proc/self/maps").read())
"""
    maps = run(sys.executable, "-c", script, cwd=ROOT / "tests").stdout
    assert "libdw" in maps
    assert "debuginfod" not in maps


def stand_in(folder, accepted):
    """Build a libunwind whose only working function makes an address space for one byte order."""
    others = "destroy_addr_space set_caching_policy init_remote step get_reg get_save_loc"
    source = f"long _Uaarch64_create_addr_space(void *accessors, int order) {{ return order == {accepted}; }}"
    source += "".join(
        f"void _Uaarch64_{name}(void) {{}}" for name in [*others.split(), "dwarf_search_unwind_table"]
    )
    run("gcc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libunwind-aarch64.so", input=source)
    return str(folder)


def test_a_libunwind_that_takes_only_the_default_byte_order_starts(monkeypatch, tmp_path):
    monkeypatch.setenv("PYUNWIND_LIBUNWIND_DIR", stand_in(tmp_path, accepted=0))
    assert backends.load("libunwind", named("aarch64")).library.startswith(str(tmp_path))


def test_a_library_that_does_not_start_is_not_available(monkeypatch, tmp_path):
    monkeypatch.setenv("PYUNWIND_LIBUNWIND_DIR", stand_in(tmp_path, accepted=-1))
    source = "int elf_version(int version) { return version; }"
    run("gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libdw.so", input=source)
    monkeypatch.setenv("PYUNWIND_LIBDW", str(tmp_path / "libdw.so"))
    assert backends.load("auto", named("aarch64")).name == "python"
    row = backends.availability()["aarch64"]
    assert all("does not start" in row[name]["reason"] for name in ("libdw", "libunwind"))
