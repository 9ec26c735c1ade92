"""What people do to a program after recording it, or meanwhile. The recordings are perf's own."""

import io
import os
import shutil
import time
from pathlib import Path

import pytest
from finding.scenes import NO_IDS, RECORD, SPIN, assert_refused, assert_right, read, record

from support.modules import build, put
from support.tools import cli, run


@pytest.fixture
def app(old):
    return put(old, Path("app").absolute())


def rebuild(app, other):
    app.unlink()
    shutil.copy(other, app)


def overwrite(app, other):
    shutil.copy(other, app)


def overwrite_with_old_time(app, other):
    shutil.copy2(other, app)


CHANGES = [rebuild, overwrite, overwrite_with_old_time]


@pytest.mark.parametrize("flag", ["-q", "-N", NO_IDS, "-z", "--buildid-mmap"])
def test_a_program_that_was_just_built_is_used_without_a_word(flag, app):
    assert_right(read(record("./app", flag)), app="old")


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("flag", "reason"), [("-N", "build id"), (NO_IDS, "not used")])
def test_another_build_at_the_path_is_not_used(change, flag, reason, app, new):
    record("./app", flag)
    change(app, new)
    assert_refused(read(), reason)
    assert read(binaries=["."]).builds == {}


def test_the_cache_has_the_build_that_ran(app, new):
    record("./app")
    rebuild(app, new)
    assert_right(read(), app="old")


def test_the_old_build_is_found_among_binaries(app, old, new):
    record("./app", NO_IDS)
    rebuild(app, new)
    put(old, Path("kept/app"))
    assert_right(read(binaries=["kept"]), app="old")
    assert_right(read(binaries=["."]), app="old")
    assert_right(read(binaries=["kept/app"]), app="old")


@pytest.mark.parametrize("change", CHANGES)
def test_the_same_build_installed_again_is_used(change, app, old):
    record("./app", "-N")
    change(app, old)
    assert_right(read(), app="old")
    assert_right(read(shutil.copy("perf.data", "copy.data")), app="old")


def test_a_touched_file_may_have_changed_and_is_used_on_trust(app):
    record("./app", NO_IDS)
    app.touch()
    assert_refused(read(), "may have changed")
    assert "--trust-changed" in cli("fold").stderr
    assert "main;old_mid;old_leaf" in cli("fold", "--trust-changed").stdout


def test_trust_does_not_extend_to_a_file_that_is_known_to_be_another(app, new):
    record("./app", NO_IDS)
    rebuild(app, new)
    assert_refused(read(trust_changed=True), "inode")


def test_a_later_recording_casts_no_doubt_by_linking_the_file_into_the_cache(app):
    record("./app", NO_IDS)
    record("./app", name="later.data")
    assert app.stat().st_nlink == 2
    assert_right(read(), app="old")


def test_a_link_in_the_cache_does_not_hide_a_copy_with_an_old_time(app, new):
    record("./app", name="earlier.data")
    record("./app", NO_IDS)
    overwrite_with_old_time(app, new)
    assert_refused(read(), "may have changed")


def test_a_change_is_seen_in_a_recording_that_was_copied_or_piped_later(app, new):
    piped = run("perf", *RECORD, "-o", "-", "./app", text=False).stdout
    assert_right(read(io.BytesIO(piped)), app="old")
    time.sleep(0.03)
    overwrite(app, new)
    assert_refused(read(io.BytesIO(piped)), "may have changed")
    Path("perf.data").write_bytes(piped)
    assert_refused(read(), "may have changed")


def test_a_recording_whose_time_lost_its_fraction_refuses_nothing(app):
    record("./app", NO_IDS)
    os.utime("perf.data", (int(os.path.getmtime("perf.data")),) * 2)
    assert_right(read(), app="old")


def test_the_root_as_symfs_does_not_pass_a_rebuilt_program_in_silence(app, new):
    record("./app", NO_IDS)
    rebuild(app, new)
    assert_refused(read(symfs="/"), "inode")


@pytest.mark.parametrize("flag", ["-q", "-N", NO_IDS, "--buildid-mmap"])
@pytest.mark.parametrize("replace", ["cp {} next; mv next app", "cp {} app", "rm app; cp {} app"])
def test_each_run_of_one_recording_has_its_own_build(replace, flag, app, new):
    seen = read(record(f"./app first; sleep 0.03; {replace.format(new)}; ./app second", flag))
    assert (seen.builds, seen.whole) == ({"second": {"new"}}, {"second"})
    assert len(seen.said) == 1


@pytest.mark.parametrize("replace", ["cp {} next; mv next app", "cp {} app"])
def test_so_it_has_in_a_recording_that_was_copied_or_piped(replace, app, new):
    record(f"./app first; sleep 0.03; {replace.format(new)}; ./app second")
    for source in (shutil.copy("perf.data", "copy.data"), io.BytesIO(Path("perf.data").read_bytes())):
        assert read(source).builds == {"second": {"new"}}


def test_the_first_runs_build_is_found_by_its_mappings_id(app, old, new):
    record(f"./app first; rm app; cp {new} app; ./app second", "--buildid-mmap")
    assert_right(read(binaries=[old.parent]), first="old", second="new")


@pytest.mark.parametrize("flag", ["-q", "-N"])
def test_the_headers_build_id_is_only_what_lay_there_at_the_end(flag, app, new):
    assert_refused(read(record(f"./app; cp {new} next; mv next app", flag)), "not used")


class TestSamplesAsEvidence:
    """Here neither a build id nor an inode tells."""

    def test_a_file_in_the_symfs_whose_calls_lie_elsewhere_is_refused(self, app, old, moved):
        record("./app", NO_IDS)
        app.unlink()
        libraries = ["root", "/"]
        put(old, Path(f"root{app}"))
        assert_right(read(symfs=libraries), app="old")
        put(moved, Path(f"root{app}"))
        assert_refused(read(symfs=libraries), "samples contradict")
        cli("pack", "--symfs", "root", "--symfs", "/", "-o", "pack.tar")
        assert_refused(read("pack.tar"), "had changed")

    def test_a_copy_with_an_old_time_between_runs_is_refused(self, app, moved):
        seen = read(record(f"./app first; cp -p {moved} app; ./app second"))
        assert "first" not in seen.builds
        assert "samples contradict" in seen.said[0]

    def test_of_two_builds_that_both_fit_one_message_names_both(self, app, old, moved):
        record("./app", NO_IDS)
        app.unlink()
        put(old, Path("tree/a/app"))
        put(moved, Path("tree/b/app"))
        seen = read(binaries=["tree"])
        (message,) = seen.said
        assert "tree/a/app" in message and "tree/b/app" in message


def test_a_32_bit_file_is_not_used_for_a_64_bit_process(app):
    record("./app", NO_IDS)
    app.unlink()
    build(Path(f"root{app}"), "-DBUILD=new", source=SPIN, compiler="i686-linux-gnu-gcc")
    assert_refused(read(symfs=["root", "/"]), "32-bit")


def test_a_rebuild_with_other_names_and_the_same_build_id():
    """GNU ld gives such builds one id if they have no DWARF."""
    old, new = (
        build(Path(v), f"-DBUILD={v}", "-Wl,--build-id=0x" + "12" * 20, source=SPIN) for v in ("old", "new")
    )
    app = put(old, Path("app").absolute())
    record("./app")
    rebuild(app, new)
    record("./app", name="later.data")
    assert_right(read(), app="old")
    assert_right(read("later.data"), app="new")


def test_record_casts_no_doubt_by_putting_a_copy_in_the_place_of_perfs_link(app):
    record("./app", name="linked.data")
    record("./app", NO_IDS)
    cli("record", "-o", "own.data", "./app")
    assert_right(read(), app="old")


def test_a_file_that_is_dated_in_the_future_has_not_changed(app):
    os.utime(app, (time.time() + 3600,) * 2)
    assert_right(read(record("./app")), app="old")
