import errno
import io
import os
import subprocess
import sys

import pytest

from pyunwind.errors import Error
from pyunwind.outputs.files import open_output
from support.profiles import profile, row, written


def write(file, **options):
    with open_output(file, **options) as stream:
        stream.write(b"new")


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    return path


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(old, failure):
    with pytest.raises(type(failure)), open_output(old) as stream:
        stream.write(b"half")
        raise failure
    assert list(old.parent.iterdir()) == [old]
    assert old.read_bytes() == b"old"


def test_a_replaced_file_keeps_its_permissions_unless_given_others(old):
    old.chmod(0o640)
    write(old)
    assert (old.read_bytes(), old.stat().st_mode & 0o777) == (b"new", 0o640)
    write(old, mode=0o600)
    assert old.stat().st_mode & 0o777 == 0o600


def test_a_new_file_follows_the_umask(old):
    write(old.with_name("fresh"))
    assert old.with_name("fresh").stat().st_mode == old.stat().st_mode


@pytest.mark.parametrize("target", ["out", "not-yet"])
def test_a_symlink_stays_a_symlink(old, target):
    link = old.with_name("link")
    link.symlink_to(target)
    write(link)
    assert link.is_symlink()
    assert old.with_name(target).read_bytes() == b"new"


def test_a_fifo_is_written_in_place(tmp_path):
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(fifo)
        assert reader.read() == b"new"
    assert fifo.is_fifo()


def test_dev_stdout_appends_where_the_shell_appends(old):
    code = (
        "from pyunwind.outputs.files import open_output\nwith open_output('/dev/stdout') as f: f.write(b'+')"
    )
    with old.open("ab") as log:
        subprocess.run([sys.executable, "-c", code], stdout=log, check=True)
    assert old.read_bytes() == b"old+"


@pytest.mark.parametrize("name", ["missing/out", "missing/", "."])
def test_an_error_names_the_path_that_was_asked_for(tmp_path, name):
    path = f"{tmp_path}/{name}"
    with pytest.raises(OSError) as caught:
        write(path)
    assert caught.value.filename == path
    assert not list(tmp_path.iterdir())


def test_an_open_file_is_left_open():
    file = io.BytesIO()
    write(file)
    assert file.getvalue() == b"new"


@pytest.mark.parametrize("method", ["write_folded", "write_report", "write_flamegraph"])
def test_a_file_that_takes_only_text_gets_the_same_text(method):
    write_to, file = getattr(profile(row("größe")), method), io.StringIO()
    write_to(file)
    assert file.getvalue() == written(write_to).decode()


def test_a_file_that_takes_only_text_is_refused_for_bytes():
    with pytest.raises(Error, match="binary file"):
        profile(row("f")).write_pprof(io.StringIO())
