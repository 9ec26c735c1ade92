"""Names and lines from files other than the one that ran."""

import lzma

import pytest

from pyunwind.binary.finding.finder import FileFinder
from support.modules import add_to_cache, build, build_id_of, mapped, names, offset_of, put
from support.tools import run


def split(program, root):
    """Put a stripped copy at /bin/app in `root`, and return its debug file."""
    debug, stripped = root.parent / "app.debug", put(program, root / "bin/app")
    run("objcopy", "--only-keep-debug", program, debug)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", stripped)
    return debug


def static_function(program, finder):
    module = mapped(program, finder, path="/bin/app", build_id=build_id_of(program))
    offsets = [offset_of(program, "hidden")]
    return names(module, offsets)[0], bool(module.lines(offsets)[0])


@pytest.mark.parametrize("folder", ["bin", "bin/.debug", "usr/lib/debug/bin"])
def test_a_debug_link_is_followed_only_to_the_file_with_its_crc(folder, tmp_path):
    program, root = build(tmp_path / "app", "-g", "-Wl,--build-id=none"), tmp_path / "root"
    debug = put(split(program, root), root / folder / "app.debug")
    assert static_function(program, FileFinder(root)) == ("hidden", True)
    debug.write_bytes(debug.read_bytes().replace(b"hidden", b"forged"))
    assert static_function(program, FileFinder(root)) == (None, False)


def test_a_debug_file_is_found_by_build_id_and_must_have_it(program, rebuilt, tmp_path):
    root, build_id = tmp_path / "root", build_id_of(program)
    place = put(split(program, root), root / f"usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug")
    assert static_function(program, FileFinder(root)) == ("hidden", True)
    put(rebuilt, place)
    assert static_function(program, FileFinder(root)) == (None, False)


def test_a_debug_file_is_found_in_the_cache_and_among_binaries(program, tmp_path):
    root = tmp_path / "root"
    debug = split(program, root)
    add_to_cache(tmp_path / "cache", debug, build_id=build_id_of(program), name="debug")
    assert static_function(program, FileFinder(root, tmp_path / "cache")) == ("hidden", True)
    assert static_function(program, FileFinder(root, binaries=[program.parent])) == ("hidden", True)


def test_minidebuginfo_names_static_functions(program, tmp_path):
    root = tmp_path / "root"
    run("objcopy", "--strip-debug", split(program, root), tmp_path / "mini")
    (tmp_path / "mini.xz").write_bytes(lzma.compress((tmp_path / "mini").read_bytes()))
    run("objcopy", f"--add-section=.gnu_debugdata={tmp_path}/mini.xz", root / "bin/app")
    assert static_function(program, FileFinder(root)) == ("hidden", False)
