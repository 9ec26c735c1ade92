"""The files of an embedded image, as Yocto and Buildroot leave them."""

import io
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest
from finding.scenes import SPIN, assert_right, read, record

from pyunwind.binary.finding import archives
from pyunwind.binary.finding.finder import FileFinder
from pyunwind.binary.finding.host import Origin
from pyunwind.errors import Error
from support.modules import build, build_id_of, mapped, names, offset_of, put
from support.tools import cli, run

NO_ID = "-Wl,--build-id=none"
BOARD = Origin("x86_64", "board")


def stripped(program, path, *flags):
    run("objcopy", "--strip-all", *flags, put(program, Path(path)))


def name_in(finder, program, function, path="/usr/bin/app"):
    finder.describe(BOARD)
    return names(mapped(program, finder, path=path), [offset_of(program, function)])[0]


@pytest.mark.parametrize("order", [1, -1])
def test_an_image_and_its_debug_image_are_two_symfs(order, old):
    app = Path("usr/bin/app").absolute()
    stripped(old, app)
    record(str(app), "-N")
    debug = put(old, Path(f"debug{app.parent}/.debug/app"))
    run("objcopy", "--only-keep-debug", debug)
    stripped(old, f"image{app}", f"--add-gnu-debuglink={debug}")
    app.unlink()
    shutil.make_archive("image", "bztar", "image")
    shutil.make_archive("debug", "gztar", "debug")
    flags = [f"--symfs={root}" for root in ["image.tar.bz2", "debug.tar.gz"][::order]]
    assert "main;old_mid;old_leaf" in cli("fold", *flags).stdout


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
@pytest.mark.parametrize("top", ["", "./", "rootfs/"])
def test_a_tar_is_read_with_its_links_and_leaves_nothing_behind(mode, top, old, monkeypatch):
    put(old, Path("root/opt/v2/program"))
    os.link("root/opt/v2/program", "root/opt/v2/z")
    os.symlink("z", "root/opt/v2/app")
    os.mkdir("root/usr")
    os.symlink("/opt/v2", "root/usr/bin")
    os.mkfifo("root/fifo")
    with tarfile.open("image", mode) as archive:
        for name in os.listdir("root"):
            archive.add(f"root/{name}", top + name)
    os.mkdir("scratch")
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("scratch"))
    finder = FileFinder("image")
    assert name_in(finder, old, "old_leaf") == "old_leaf"
    finder.close()
    assert os.listdir("scratch") == []


def tar_of(*members):
    """A member is a name, and its bytes or the target of a symbolic link."""
    with tarfile.open("image.tar", "w") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return Path("image.tar")


def test_no_member_of_a_tar_is_written_or_read_outside_it(old, tmp_path, monkeypatch):
    outside = put(old, tmp_path / "outside/app").parent
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    members = [("../outside/a", b"x"), (f"{outside}/b", b"x"), ("usr/bin", str(outside)), ("usr/bin/c", b"x")]
    finder = FileFinder(tar_of(*members, ("up", "../outside"), ("up/d", b"x")))
    assert os.listdir(outside) == ["app"]
    assert name_in(finder, old, "old_leaf") is None
    finder.close()


@pytest.mark.parametrize("kept", [0, 100, 3000])
def test_a_tar_that_is_cut_short_is_an_error_that_names_it(kept, old):
    path = tar_of(("app", old.read_bytes()))
    os.truncate(path, kept)
    with pytest.raises(Error, match=r"symfs image\.tar: not a tar archive, or a damaged one"):
        FileFinder(path)


def test_a_tar_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(Error, match="more than the limit of 1 MiB"):
        FileFinder(tar_of(("zeros", bytes(2 << 20))))


class TestWithoutBuildIds:
    @pytest.fixture(scope="class")
    @classmethod
    def plain(cls, builds):
        return build(builds / "plain", "-g", NO_ID, "-DBUILD=old", source=SPIN)

    def test_an_unstripped_copy_lends_its_names_under_any_name(self, plain):
        app = Path("app").absolute()
        stripped(plain, app)
        record(str(app))
        assert read().builds == {}
        put(plain, Path("build/app-1.0/src/program"))
        assert_right(read(binaries=["build"]), app="old")

    def test_so_does_one_in_a_later_symfs(self, plain):
        stripped(plain, "target/usr/bin/app")
        put(plain, Path("staging/usr/bin/app"))
        assert name_in(FileFinder(["target", "staging"]), plain, "old_leaf") == "old_leaf"

    def test_a_file_without_section_headers_gets_them_too(self, plain):
        run("llvm-objcopy", "--strip-sections", put(plain, Path("target/usr/bin/app")))
        put(plain, Path("staging/app"))
        assert name_in(FileFinder("target", binaries="staging"), plain, "old_leaf") == "old_leaf"

    def test_a_copy_with_one_other_instruction_lends_nothing(self, plain):
        stripped(plain, "target/usr/bin/app")
        build("staging/app", "-g", NO_ID, "-DBUILD=new", source=SPIN.replace("300000", "300001"))
        assert name_in(FileFinder("target", binaries="staging"), plain, "old_leaf") is None

    def test_nor_does_another_library_with_the_same_code(self):
        source = "__attribute__((noinline)) static int inner_X(int n) { return n * n; }"
        source += "int outer_X(int n) { return inner_X(n) + 1; }"
        one, _ = (build(f"{x}/lib.so", "-shared", NO_ID, source=source.replace("X", x)) for x in "ab")
        stripped(one, "target/lib.so")
        assert name_in(FileFinder("target", binaries="b"), one, "inner_a", "/lib.so") is None
        assert name_in(FileFinder("target", binaries=["b", "a"]), one, "inner_a", "/lib.so") == "inner_a"


class TestVdsoOf32BitProcess:
    @staticmethod
    def vdso(path, compiler, function):
        flags = ["-shared", "-nostdlib", "-Wl,--build-id,-soname,linux-vdso.so.1,-z,noseparate-code"]
        return build(path, *flags, source=f"int {function}(void) {{ return 1; }}", compiler=compiler)

    @pytest.fixture
    def narrow(self):
        """A kernel's build tree has both."""
        self.vdso("linux/vdso/vdso64.so", "gcc", "wide")
        vdso = self.vdso("linux/vdso/vdso32.so.dbg", "i686-linux-gnu-gcc", "narrow")
        shutil.copy(vdso, "linux/vdso/vdso32.so")
        return vdso

    @staticmethod
    def module(**recorded):
        finder = FileFinder(binaries="linux")
        finder.describe(BOARD)
        return finder.module("[vdso]", start=0xF7F00000, end=0xF7F01000, offset=0, **recorded)

    def test_it_is_found_among_binaries_with_or_without_its_build_id(self, narrow):
        for module in (self.module(), self.module(build_id=build_id_of(narrow))):
            assert names(module, [offset_of(narrow, "narrow")]) == ["narrow"]

    def test_it_is_not_sought_under_the_64_bit_ones_id(self, narrow):
        module = self.module(listed=[build_id_of("linux/vdso/vdso64.so")])
        assert (module.build_id, module.elf.build_id) == ("", build_id_of(narrow))

    def test_of_two_kernels_neither_is_guessed(self, narrow):
        self.vdso("linux/other/vdso32.so", "i686-linux-gnu-gcc", "other")
        module = self.module()
        assert not module.elf
        assert any("one of several" in attempt.outcome for attempt in module.attempts)
