"""Processes whose files are not at their recorded paths."""

import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
from finding.scenes import NO_IDS, RECORD, SPIN, assert_refused, assert_right, attach, read, record, running

from support.modules import build, build_id_of, put
from support.tools import PYUNWIND, run

UNSHARE = ["unshare", "--map-root-user", "--mount"]


def image(folder, program, path="/srv/app"):
    """Make a root file system with copies of this machine's libraries."""
    put(program, Path(f"{folder}{path}"))
    for word in run("ldd", program).stdout.split():
        if word.startswith("/"):
            put(word, Path(f"{folder}{word}"))
    Path(folder, "old").mkdir()
    return Path(folder).absolute()


def contained(mount, command):
    Path("root").mkdir(exist_ok=True)
    return running(*UNSHARE, "sh", "-ec", f"{mount}; cd root; pivot_root . old; exec {command}")


MOUNTS = {
    "tmpfs": "mount -t tmpfs none root; cp -r image/. root",
    "overlay": "mkdir up work; mount -t overlay -o lowerdir=image,upperdir=up,workdir=work none root",
}


@pytest.mark.parametrize("flag", ["-N", NO_IDS, "--buildid-mmap"])
@pytest.mark.parametrize("mount", MOUNTS)
def test_a_running_containers_files_need_no_flag(mount, flag, old):
    image("image", old)
    with contained(MOUNTS[mount], "/srv/app inside forever") as pid:
        attach([pid], flag)
        assert_right(read(), inside="old")
    assert_right(read(symfs="image"), inside="old")


@pytest.mark.parametrize("flag", ["-q", NO_IDS])
def test_a_program_that_is_rebuilt_on_overlayfs_where_inodes_have_no_generation(flag, old, new):
    put(old, Path("image/old"))
    Path("root").mkdir()
    runs = f"cp old app; ./app first; sleep 0.03; rm app; cp {new} app; ./app second"
    perf = f"perf {' '.join(RECORD)} {flag} -o perf.data sh -c '{runs}'"
    script = f"{MOUNTS['overlay']}; cd root; {perf}; {' '.join(PYUNWIND)} fold"
    folded = run("unshare", "--mount", "sh", "-ec", script).stdout
    assert {line.split(";")[0] for line in folded.splitlines() if "new_leaf" in line} == {"second"}


def test_a_containers_own_debug_files_are_used(old):
    image("image", old)
    run("objcopy", "--strip-all", "image/srv/app")
    build_id = build_id_of(old)
    put(old, Path(f"image/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"))
    with contained(MOUNTS["tmpfs"], "/srv/app inside forever") as pid:
        attach([pid], "-N")
        assert_right(read(), inside="old")


@pytest.mark.parametrize("flag", ["-q", NO_IDS])
def test_two_containers_with_one_path_keep_their_own_names(flag, old, new):
    with ExitStack() as stack:
        pids = [
            stack.enter_context(
                contained(f"mount --bind {image(name, app)} root", f"/srv/app {name} forever")
            )
            for name, app in (("a", old), ("b", new))
        ]
        attach(pids, flag)
        assert_right(read(), a="old", b="new")
    shutil.rmtree("a")
    shutil.rmtree("b")
    seen = read()
    assert seen.builds.get("a", {"old"}) == {"old"} and seen.builds.get("b", {"new"}) == {"new"}


def test_two_containers_that_have_ended_do_not_get_each_others_names(old, new):
    """perf 6.1 can list the first one's build id for both."""
    Path("root").mkdir()
    with ExitStack() as stack:
        pids = []
        for name, app in (("a", old), ("b", new)):
            script = f"mount --bind {put(app, Path(name, 'app')).parent} root; exec root/app {name} forever"
            pids.append(stack.enter_context(running(*UNSHARE, "sh", "-ec", script)))
        attach(pids)
    seen = read()
    assert seen.builds.get("a", {"old"}) == {"old"} and seen.builds.get("b", {"new"}) == {"new"}
    assert seen.whole == {"a", "b"} or "root/app is not used" in seen.said[0]


def test_another_containers_file_is_not_taken_for_having_the_same_inode_number(old, new):
    image("image", old)
    with contained(MOUNTS["tmpfs"], "/srv/app gone forever") as pid:
        attach([pid], NO_IDS)
        put(new, Path("image/srv/app"))
        with contained(MOUNTS["tmpfs"], "/srv/app other forever"):
            os.kill(pid, signal.SIGKILL)
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            assert read().builds == {}


def test_a_command_that_has_ended_is_found_in_its_container(old):
    root = image("image", old)
    with running(*UNSHARE, "chroot", root, "/srv/app", "idle", "forever"):
        record(f"{' '.join(UNSHARE)} chroot {root} /srv/app", NO_IDS)
        assert_right(read(), app="old")


@pytest.mark.parametrize("flag", ["-q", NO_IDS])
def test_a_chroot_whose_path_the_host_also_has(flag, old, new):
    path = put(new, Path("app").absolute())
    root = image("image", old, path)
    record(f"{' '.join(UNSHARE)} chroot {root} {path}", flag)
    seen = read()
    assert seen.builds == {}
    assert [str(path) in message for message in seen.said].count(True) == 1
    assert_right(read(symfs=root), app="old")


def test_a_recording_from_a_container_with_its_own_host_name_uses_the_hosts_very_files(old):
    script = (
        f"hostname inside; perf {' '.join(RECORD)} {NO_IDS} -o perf.data {put(old, Path('app').absolute())}"
    )
    run("unshare", "--uts", "sh", "-ec", script)
    assert_right(read(), app="old")


def test_a_deleted_program_is_read_from_its_process(old, new):
    app = put(old, Path("app").absolute())
    with running(app, "app", "forever") as pid:
        app.unlink()
        put(new, app)
        attach([pid])
        assert_right(read(), app="old")


@pytest.fixture(scope="session")
def from_memory(builds):
    source = """#define _GNU_SOURCE
        #include <fcntl.h>
        #include <sys/mman.h>
        #include <sys/sendfile.h>
        #include <unistd.h>
        int main(int count, char **words) {
            int memory = memfd_create("app", MFD_CLOEXEC);
            sendfile(memory, open(words[1], O_RDONLY), 0, 1 << 30);
            return fexecve(memory, words + 1, environ);
        }"""
    return build(builds / "from_memory", source=source)


def test_a_program_in_a_memfd_is_read_from_its_process(from_memory, old):
    with running(from_memory, old, "app", "forever") as pid:
        attach([pid])
        assert_right(read(), app="old")


@pytest.mark.parametrize(("flag", "name"), [("-q", "app"), ("--buildid-mmap", "renamed")])
def test_a_memfds_program_that_has_ended_is_found_among_binaries(flag, name, from_memory, old):
    record(f"{from_memory} {old} app", flag)
    assert read().builds == {}
    put(old, Path("kept", name))
    assert_right(read(binaries=["kept"]), app="old")


REMAP = """#define _GNU_SOURCE
    #include <string.h>
    #include <sys/mman.h>
    extern char _init[], etext[];
    static void remap(void) {
        char *text = (char *)((long)_init & -4096);
        long size = (etext - text + 4095) & -4096;
        char *copy = mmap(0, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mremap(memcpy(copy, text, size), size, size, MREMAP_MAYMOVE | MREMAP_FIXED, text);
        mprotect(text, size, PROT_READ | PROT_EXEC);
    }
"""


def test_text_that_is_moved_to_anonymous_memory_keeps_its_frames_and_names():
    build("app", "-DBUILD=old", "-DPROLOGUE=remap()", source=REMAP + SPIN)
    assert_right(read(record("./app")), app="old")


def test_the_hosts_file_does_not_stand_in_for_that_of_a_container_that_has_ended(old, new):
    put(new, Path("srv/app"))
    record(f"{' '.join(UNSHARE)} sh -ec 'mount -t tmpfs none srv; cp {old} srv/app; srv/app inside'")
    assert_refused(read(), "in another file than ran")
