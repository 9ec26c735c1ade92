"""The right file or none."""

import fcntl
import gc
import os
import struct
import sys
from pathlib import Path

import pytest

from pyunwind.binary.finding.finder import FileFinder
from pyunwind.binary.finding.host import Origin, own_vdso
from pyunwind.errors import Error, RecordingWarning
from pyunwind.rule import Stop
from support.modules import add_to_cache, build, build_id_of, inode_of, mapped, names, offset_of, put
from support.tools import run

pytestmark = pytest.mark.filterwarnings("error")
PATH = "/usr/bin/app"
FAKE_INODE = (8, 1, 2**40)


def recorded(program, finder, path=PATH):
    return mapped(program, finder, path=path, build_id=build_id_of(program))


def is_program(module, program):
    return names(module, [offset_of(program, "hidden")]) == ["hidden"]


@pytest.mark.parametrize("option", ["symfs", "buildid_dir", "kallsyms", "binaries"])
def test_a_mistyped_path_is_an_error(option, tmp_path):
    with pytest.raises(Error, match="nowhere"):
        FileFinder(**{option: tmp_path / "nowhere"})


def test_one_file_is_one_module_and_is_not_opened_until_asked(program):
    finder = FileFinder()
    first = mapped(program, finder)
    assert finder.module(str(program), start=0x5000, end=0x6000, offset=0x1000) is first
    assert (finder.modules, first.attempts) == ([first], [])


def test_a_rebuilt_binary_is_refused_with_both_build_ids(program, rebuilt, tmp_path):
    put(rebuilt, tmp_path / "usr/bin/app")
    module = recorded(program, FileFinder(tmp_path))
    with pytest.warns(RecordingWarning) as caught:
        assert names(module, [offset_of(rebuilt, "never_ran")]) == [None]
        assert module.inlined([offset_of(rebuilt, "never_ran")]) == [()]
    (warning,) = caught
    assert all(part in str(warning.message) for part in (PATH, build_id_of(program), build_id_of(rebuilt)))
    assert module.problem == Stop.BINARY_CHANGED


def test_a_missing_binary_lists_where_it_was_looked_for(program, tmp_path):
    module = recorded(program, FileFinder(tmp_path))
    assert (module.elf, module.problem) == (None, Stop.BINARY_MISSING)
    assert module.attempts[0] == (f"{tmp_path}{PATH}", "not found")
    assert any(build_id_of(program)[2:] in attempt.path for attempt in module.attempts)


@pytest.mark.parametrize("cache", ["root/.debug", "root", "named", "home/.debug"])
def test_the_cached_copy_stands_in_for_a_rebuilt_binary(cache, program, rebuilt, tmp_path, monkeypatch):
    monkeypatch.delenv("PERF_BUILDID_DIR")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    put(rebuilt, tmp_path / "root/bin/app")
    (tmp_path / "named").mkdir()
    add_to_cache(tmp_path / cache, program, build_id=build_id_of(program))
    finder = FileFinder(tmp_path / "root", tmp_path / "named")
    assert is_program(recorded(program, finder, "/bin/app"), program)


def test_the_cache_that_perf_writes_is_read(program, tmp_path):
    run("perf", "--buildid-dir", tmp_path, "buildid-cache", "--add", program)
    assert is_program(recorded(program, FileFinder(buildid_dir=tmp_path)), program)


def test_binaries_are_searched_by_build_id_past_debug_files_and_fifos(program, rebuilt, tmp_path):
    put(rebuilt, tmp_path / "app")
    run("objcopy", "--only-keep-debug", program, tmp_path / "a.debug")
    os.mkfifo(tmp_path / "fifo")
    wanted = put(program, tmp_path / "deep/er/renamed")
    assert recorded(program, FileFinder(binaries=[tmp_path])).elf.path == str(wanted)


def test_a_short_build_id_matches_its_padded_record(tmp_path):
    program = build(tmp_path / "app", "-Wl,--build-id=0x0123456789abcdef")
    assert is_program(mapped(program, build_id="0123456789abcdef".ljust(40, "0")), program)


def test_absolute_symlinks_resolve_inside_the_symfs(program, tmp_path):
    put(program, tmp_path / "opt/v2/app")
    (tmp_path / "usr").mkdir()
    (tmp_path / "usr/bin").symlink_to("/opt/v2")
    assert is_program(recorded(program, FileFinder(tmp_path)), program)


@pytest.mark.parametrize("path", ["/../app", "/up/app", "/absolute", "/missing/../../app", "/loop", "/a\0b"])
def test_no_path_leads_out_of_the_symfs(path, program, tmp_path):
    outside, root = put(program, tmp_path / "app"), tmp_path / "root"
    root.mkdir()
    (root / "up").symlink_to("..")
    (root / "absolute").symlink_to(outside)
    (root / "loop").symlink_to("/loop")
    assert recorded(program, FileFinder(root), path).elf is None


def test_a_fifo_is_not_opened(program, tmp_path):
    os.mkfifo(tmp_path / "app")
    module = recorded(program, FileFinder(tmp_path), "/app")
    assert (module.elf, module.attempts[0].outcome) == (None, "not a regular file")


def test_a_deleted_file_and_a_name_that_is_not_utf8_are_found(program, tmp_path):
    put(program, tmp_path / os.fsdecode(b"caf\xe9"))
    path = b"/caf\xe9 (deleted)".decode(errors="backslashreplace")
    assert is_program(recorded(program, FileFinder(tmp_path), path), program)


@pytest.mark.parametrize(("lost", "is_used"), [(100, True), (-0x1010, False)])
def test_a_half_copied_binary_is_called_that(lost, is_used, program, tmp_path):
    (tmp_path / "app").write_bytes(program.read_bytes()[:-lost])
    with pytest.warns(RecordingWarning, match="cut short"):
        assert bool(recorded(program, FileFinder(tmp_path), "/app").elf) == is_used


class TestWithoutBuildId:
    def test_the_inode_must_be_the_recorded_one(self, program, tmp_path):
        assert is_program(mapped(program, inode=inode_of(program)), program)
        copy = mapped(put(program, tmp_path / "app"), inode=FAKE_INODE)
        with pytest.warns(RecordingWarning, match="inode"):
            assert copy.problem == Stop.BINARY_CHANGED

    def test_a_reused_inode_number_is_told_by_its_generation(self, program, monkeypatch):
        monkeypatch.setattr(fcntl, "ioctl", lambda *_: struct.pack("II", 7, 0))
        assert mapped(program, inode=(*inode_of(program), 7)).elf
        with pytest.warns(RecordingWarning, match="inode"):
            assert not mapped(program, inode=(*inode_of(program), 6)).elf

    def test_the_generation_of_a_file_from_perf_inject_is_made_up(self, program, tmp_path):
        image = put(program, tmp_path / "jitted-12-34.so")
        assert is_program(mapped(image, inode=(*inode_of(image), 1)), program)

    def test_this_machines_file_is_not_used_for_another_machine(self, program):
        finder = FileFinder()
        finder.describe(Origin(hostname="another-" + os.uname().nodename))
        module = mapped(program, finder, inode=inode_of(program))
        assert (module.elf, module.problem) == (None, Stop.BINARY_MISSING)

    def test_in_a_symfs_the_segments_must_fit(self, program, rebuilt, tmp_path):
        put(program, tmp_path / "same")
        put(rebuilt, tmp_path / "other")
        assert mapped(program, FileFinder(tmp_path), path="/same", inode=FAKE_INODE).elf
        with pytest.warns(RecordingWarning, match="segments"):
            assert not mapped(program, FileFinder(tmp_path), path="/other", inode=FAKE_INODE).elf

    def test_the_architecture_must_be_the_recorded_one(self, program):
        finder = FileFinder("/")
        finder.describe(Origin("s390x"))
        with pytest.warns(RecordingWarning, match="not for s390x"):
            assert not mapped(program, finder).elf


class TestHeaderOfAnotherMachine:
    """It lists a build id for each file of a path in which a sample was taken."""

    @staticmethod
    def modules(program, root, listings, *inodes):
        put(program, root / "app")
        finder, listed = FileFinder(root), [build_id_of(program)] * listings
        finder.describe(Origin(hostname="board"))
        return [mapped(program, finder, path="/app", listed=listed, inode=(8, 1, *one)) for one in inodes]

    def test_a_file_that_is_listed_with_and_without_its_generation_is_one(self, program, tmp_path):
        assert all(module.elf for module in self.modules(program, tmp_path, 2, (5, 0), (5, 77)))

    @pytest.mark.parametrize("listings", [1, 2])
    @pytest.mark.parametrize("inodes", [[(5, 76), (5, 77)], [(5, 0), (6, 0)]], ids=["rebuilt", "attached"])
    def test_one_id_for_two_files_is_a_doubt(self, listings, inodes, program, tmp_path):
        first, _ = self.modules(program, tmp_path, listings, *inodes)
        with pytest.warns(RecordingWarning, match="one of the 2 files.*--trust-changed"):
            assert not first.elf

    def test_containers_of_the_image_that_is_given_get_its_file(self, program, tmp_path):
        put(program, tmp_path / "app")
        finder, listed = FileFinder(tmp_path), [build_id_of(program)] * 2
        first, _ = (mapped(program, finder, path="/app", listed=listed, inode=(0, n, 5, 0)) for n in (40, 41))
        with pytest.warns(RecordingWarning, match="may get the names of another build"):
            assert first.elf


class TestPathOfHostAndContainer:
    @staticmethod
    def modules(program, other, cache, *listed):
        add_to_cache(cache, other, build_id=build_id_of(other))
        finder, recorded = FileFinder(buildid_dir=cache), {"listed": list(map(build_id_of, listed))}
        own = mapped(program, finder, inode=inode_of(program), **recorded)
        return own, mapped(other, finder, path=str(program), inode=FAKE_INODE, **recorded)

    def test_the_id_that_is_not_the_hosts_is_the_containers(self, program, rebuilt, tmp_path):
        own, contained = self.modules(program, rebuilt, tmp_path, program, rebuilt)
        assert (own.elf.build_id, contained.elf.build_id) == (build_id_of(program), build_id_of(rebuilt))

    def test_the_hosts_file_is_not_refused_for_the_containers_id(self, program, rebuilt, tmp_path):
        own, _ = self.modules(program, rebuilt, tmp_path, rebuilt)
        assert is_program(own, program)


class TestVdso:
    @staticmethod
    def vdso(finder, origin=None, **recorded):
        finder.describe(origin or Origin())
        return finder.module("[vdso]", start=1 << 40, end=(1 << 40) + 8192, offset=0, **recorded)

    @pytest.fixture
    def own_id(self, tmp_path):
        (tmp_path / "vdso").write_bytes(own_vdso())
        return build_id_of(tmp_path / "vdso")

    def test_ours_is_used_for_its_build_id_only(self, own_id):
        assert self.vdso(FileFinder(), build_id=own_id).elf.build_id == own_id
        assert not self.vdso(FileFinder(), Origin.here(), build_id="ab" * 20).elf

    def test_without_a_build_id_ours_needs_this_machine_and_kernel(self):
        here = Origin.here()
        assert self.vdso(FileFinder(), here).elf
        for origin in (Origin(), here._replace(hostname="elsewhere"), here._replace(os_release="2.6.32")):
            assert not self.vdso(FileFinder(), origin).elf

    def test_without_a_header_a_recorded_inode_shows_the_machine(self, program):
        finder = FileFinder()
        mapped(program, finder, inode=inode_of(program))
        assert self.vdso(finder).elf

    def test_the_only_one_in_the_symfs_is_used_and_one_of_two_is_not(self, own_id, tmp_path):
        add_to_cache(tmp_path / ".debug", tmp_path / "vdso", build_id=own_id, name="vdso", path="[vdso]")
        assert self.vdso(FileFinder(tmp_path)).elf.build_id == own_id
        (tmp_path / "vdso").write_bytes(own_vdso().replace(bytes.fromhex(own_id), b"\xab" * 20))
        add_to_cache(tmp_path / ".debug", tmp_path / "vdso", build_id="ab" * 20, name="vdso", path="[vdso]")
        assert not self.vdso(FileFinder(tmp_path)).elf


def test_thousands_of_files_need_no_descriptors(program, tmp_path):
    first = put(program, tmp_path / "0")
    for number in range(1, 5000):
        (tmp_path / str(number)).symlink_to(first.name)
    script = f"""if True:
        import resource
        from pyunwind.binary.finding.finder import FileFinder
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        finder = FileFinder({str(tmp_path)!r})
        print(sum(bool(finder.module(f"/{{n}}", start=0, end=1 << 20, offset=0).elf) for n in range(5000)))
    """
    assert run(sys.executable, "-c", script).stdout == "5000\n"


def test_closing_unmaps_files_without_waiting_for_the_collector(program, tmp_path):
    copy, finder = put(program, tmp_path / "app"), FileFinder()
    module, offsets = mapped(copy, finder), [offset_of(program, "hidden"), 0x1020]
    gc.disable()
    try:
        assert module.symbols(offsets)[0] and module.lines(offsets)[0]
        assert str(copy) in Path("/proc/self/maps").read_text()
        finder.close()
        assert str(copy) not in Path("/proc/self/maps").read_text()
    finally:
        gc.enable()
