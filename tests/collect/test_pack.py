"""Packs: what they hold, who can read them, and fetching their files from a board."""

import gzip
import io
import json
import os
import shutil
import socket
import subprocess
import tarfile
import time
from pathlib import Path

import pytest

import pyunwind
from pyunwind.errors import Error
from support.known import DEMO, DEMO_SYSROOT
from support.perfwriter import PerfWriter
from support.tools import cli, need, run

STORED = Path(__file__).with_name("stored")
ODD_NAME = "a b'$(touch pwned)\"; app"


def script(source, *flags, **options):
    return cli("script", "-i", source, "-F", "+stop,+srcline", *flags, **options).stdout


def record(*command):
    flags = "-qN", "--no-bpf-event", "-e", "cpu-clock", "-F999", "--call-graph", "dwarf,32768"
    run("perf", "record", *flags, "-o", "perf.data", "--", *command)


@pytest.fixture
def program(build, tmp_path):
    """Stripped, with no build id, and with a debug file beside it."""
    (tmp_path / "bin").mkdir()
    path = build(tmp_path / "bin" / ODD_NAME, "spin", "-g", "-Wl,--build-id=none")
    run("objcopy", "--only-keep-debug", path, "bin/app.debug")
    run("objcopy", "--strip-all", "--add-gnu-debuglink=bin/app.debug", path)
    return path


@pytest.fixture(scope="module")
def demo():
    return script(DEMO, "--symfs", DEMO_SYSROOT)


@pytest.mark.parametrize("name", ["x.tar.zst", "x.tar.gz", "x.tar"])
def test_a_pack_reads_as_its_recording_under_any_name(name, demo):
    assert "secrets" in cli("pack", DEMO, "--symfs", DEMO_SYSROOT, "-o", name).stderr
    assert os.stat(name).st_mode & 0o777 == 0o600
    os.rename(name, "anything")
    assert script("anything") == demo
    assert "is a recording" in cli("fold", DEMO, "-o", "anything", check=False).stderr


def test_through_a_pipe_or_unpacked_or_packed_again(demo):
    packed = cli("pack", DEMO, "--symfs", DEMO_SYSROOT, text=False).stdout
    assert script("-", input=packed, text=False).decode() == demo
    cli("pack", "-", "-o", "again.tar", input=packed, text=False)
    os.mkdir("folder")
    run("tar", "-xf", "again.tar", "-C", "folder")
    assert script("folder") == demo


def test_what_is_missing_is_listed():
    said = cli("pack", DEMO, "-o", "x.tar").stderr
    with tarfile.open("x.tar") as archive:
        missing = json.load(archive.extractfile("pyunwind-pack.json"))["missing"]
    assert any(line.startswith("/usr/bin/wordcount") for line in missing)
    assert all(line in said for line in missing)


def test_the_files_may_go_and_perf_can_use_it(program):
    record("env", "SECRET=hunter2hunter2", program)
    before = script("perf.data")
    assert " spin+" in before
    assert b"hunter2" in Path("perf.data").read_bytes()
    assert "secrets" not in cli("pack", "--no-stack-bytes", "-o", "x.tar").stderr
    shutil.rmtree("bin")
    assert script("x.tar") == before
    os.mkdir("x")
    run("tar", "-xf", "x.tar", "-C", "x")
    # perf keeps its own command line, which here names the secret once.
    assert Path("x/perf.data").read_bytes().count(b"hunter2hunter2") == 1
    flags = "--symfs", "x/root", "--kallsyms", "x/kallsyms", "-F", "ip,sym", "--no-inline"
    names = run("perf", "script", "-i", "x/perf.data", *flags).stdout
    assert "__libc_start_main" in names
    assert names.split().count("spin") == before.count(" spin+")


def test_a_rebuilt_program_stays_out_and_is_said_to_have_changed(build):
    record(f"./{build('app')}")
    build("app", "other", "-O2")
    assert "/app (build id" in cli("pack", "-o", "x.tar").stderr
    with tarfile.open("x.tar") as archive:
        assert not [name for name in archive.getnames() if "/app" in name]
    assert "[binary changed]" in (expected := script("perf.data"))
    assert script("x.tar") == expected


def test_what_lies_beyond_a_missing_file_is_packed_too():
    """The stacks all end in the program, so none shows that its main was called from libc."""
    flags = "-qN", "--no-bpf-event", "-e", "cpu-clock:u", "-D", "30", "--call-graph", "dwarf,32768"
    run("gcc", "-O1", "-xc", "-", "-o", "app", input="int main() { for (volatile long i = 0;; i++) {} }")
    run("perf", "record", *flags, "-F99", "-o", "perf.data", "--", "timeout", "0.5", "./app", check=False)
    os.mkdir("later")
    shutil.copy("app", "later")
    os.unlink("app")
    cli("pack", "-o", "x.tar")
    assert "__libc_start_main" in script("x.tar", "--binaries", "later", "--comms", "app")


def test_a_recording_that_needs_no_file():
    PerfWriter().write(Path("perf.data"))
    cli("pack", "-o", "x.tar")
    assert script("x.tar") == ""


def test_a_gzipped_recording_that_is_cut_short_is_packed_as_far_as_it_goes():
    Path("perf.data").write_bytes(gzip.compress(DEMO.read_bytes())[:-20])
    assert "cut short" in cli("pack", "--symfs", DEMO_SYSROOT, "-o", "x.tar").stderr
    with tarfile.open("x.tar") as archive:
        assert archive.extractfile("perf.data").read(200_000) == DEMO.read_bytes()[:200_000]


def test_what_record_saved_goes_into_the_pack():
    run(
        "gcc",
        "-O1",
        "-fno-omit-frame-pointer",
        "-Wl,--build-id=none",
        STORED.with_name("late_map.c"),
        "-o",
        "app",
    )
    for _ in range(2):  # The second recording has a link to the first one's copy of the program.
        os.unlink(cli("record", "./app").stdout)
    os.unlink("app")
    before = script("perf.data")
    assert "generated app.js" in before
    cli("pack", "-o", "x.tar")
    shutil.rmtree("cache")
    assert script("x.tar") == before


def test_version_1_stays_readable(demo):
    assert script(STORED / "pack-1.tar.zst") == demo


def handmade(members):
    data = io.BytesIO()
    with tarfile.open(None, "w", data) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, Path):
                member.type, member.linkname, content = tarfile.SYMTYPE, str(content), b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    data.seek(0)
    return data


@pytest.mark.parametrize(
    ("manifest", "recording", "message"),
    [
        (b'{"version": 2}', b"", "newer"),
        (b"[", b"", "damaged pack"),
        (b'{"version": 1}', DEMO, "has no perf.data"),
        (b'{"version": 1}', b"text", "not a perf.data"),
    ],
)
def test_a_bad_pack_is_refused_and_leaves_nothing(manifest, recording, message, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    members = {"pyunwind-pack.json": manifest, "perf.data": recording, "../escaped": b"!"}
    with pytest.raises(Error, match=message):
        pyunwind.open(handmade(members))
    assert not os.listdir(tmp_path)


def test_no_link_leads_to_this_machines_files():
    members = {"pyunwind-pack.json": b'{"version": 1}', "perf.data": DEMO.read_bytes()}
    with pyunwind.open(handmade(members | {"root": DEMO_SYSROOT, "binaries": DEMO_SYSROOT})) as recording:
        assert "complete" not in {sample.stop for sample in recording}


@pytest.fixture
def board(tmp_path, monkeypatch):
    """An sshd on the loopback, whose sessions have only busybox, and see the folder `far` as `bin`."""
    sshd = shutil.which("sshd", path="/usr/sbin") or need("sshd")
    for folder in ("applets", "wrapper", "home"):
        os.mkdir(folder)
    run("busybox", "--install", "-s", "applets")
    for key in ("host", "user"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    Path("login").write_text(
        f"cd {tmp_path}; mount --bind far bin; cd home; echo Welcome\n"
        f'exec env -i PATH={tmp_path}/applets HOME=$PWD sh -c "$SSH_ORIGINAL_COMMAND"\n'
    )
    Path("sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nAuthorizedKeysFile {tmp_path}/user.pub\n"
        "StrictModes no\nPidFile none\n"
        f"ForceCommand {need('unshare')} -m{'r' * bool(os.geteuid())} sh {tmp_path}/login\n"
    )
    Path("known").write_text(f"[127.0.0.1]:{port} {Path('host.pub').read_text()}")
    Path("config").write_text(
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {tmp_path}/user\nIdentitiesOnly yes\nBatchMode yes\n"
        f"UserKnownHostsFile {tmp_path}/known\nKexAlgorithms curve25519-sha256\n"
    )
    Path("wrapper/ssh").write_text(f'#!/bin/sh\nexec {need("ssh")} -F {tmp_path}/config "$@"\n')
    Path("wrapper/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/wrapper:{os.environ['PATH']}")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    with subprocess.Popen([sshd, "-De", "-f", tmp_path / "sshd_config"], stderr=subprocess.PIPE) as server:
        assert b"listening" in server.stderr.readline()
        yield "board"
        server.terminate()


def test_a_board_with_only_busybox(board, program, tmp_path):
    record(program)
    before = script("perf.data")
    os.rename("bin", "far")
    os.mkdir("bin")
    os.rename("perf.data", "home/perf.data")
    assert "not found" not in cli("pack", "--from", board, "-o", "x.tar").stderr
    assert script("x.tar") == before
    assert not list(Path().rglob("pwned"))

    # It was then written after the recording, by a board whose clock has got further than that.
    os.utime("home/perf.data", (time.time() - 100,) * 2)
    said = cli("pack", "--from", board, "-o", "y.tar").stderr
    assert "may have changed" in said
    assert f"not in the pack: {program}" in said

    # A board with no clock lives in 1970, and the files of its image have times that are still to come.
    os.utime(Path("far") / ODD_NAME, (time.time() + 86400,) * 2)
    os.link(Path("far") / ODD_NAME, "link")  # So that the change time, which no test can set, says nothing.
    assert str(tmp_path) not in cli("pack", "--from", board, "-o", "early.tar").stderr

    done = cli("pack", "--from", board, "absent", "-o", "z.tar", check=False)
    assert (done.returncode, os.path.exists("z.tar")) == (1, False)
    assert "absent: no such file" in done.stderr
