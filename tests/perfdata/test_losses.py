"""After lost records, an address that holds several files in turn is not named as one of them."""

import io

import pytest

import pyunwind
from support.capped import BASE, binary, map_binary, sample, writer

pytestmark = pytest.mark.filterwarnings("ignore:.*were lost")
PLUGIN, STEADY = BASE + 0x1000, BASE + 0x101000


def play(story):
    """A word per record: `a@5` maps a plugin at time 5, `s@6` samples it, `!@7` is a loss, `|` a round."""
    perf = writer()
    map_binary(perf, "/steady", base=STEADY - 0x1000)
    for word in story.split():
        what, _, time = word.partition("@")
        if what == "|":
            perf.round()
        elif what == "!":
            perf.lost(count=1, time=int(time))
        elif what == "exec":
            perf.comm(name="next", is_exec=True, time=int(time))
        elif what in ("s", "steady"):
            sample(perf, PLUGIN if what == "s" else STEADY, time=int(time))
        else:
            map_binary(perf, f"/{what}", time=int(time))
    return perf


def files_of(source, symfs):
    for name in ("a", "b", "steady"):
        (symfs / name).write_bytes(binary())
    with pyunwind.open(source, symfs=symfs) as recording:
        rows = list(recording)
    assert all(row.frames[0].module not in ("/a", "/b") for row in rows if row.stop == "mapping record lost")
    return " ".join(
        "?" if row.stop == pyunwind.Stop.MAPPING_LOST else row.frames[0].module[1:] for row in rows
    )


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize(
    ("story", "expected"),
    [
        ("a@1 s@2 b@3 s@4 !@5 s@6 steady@7 b@8 s@9", "a b ? steady b"),
        ("a@1 s@2 | !@3 a@4 s@5 b@6 s@7", "a a b"),
        ("a@1 s@2 !@3 s@4 a@5 s@6", "a a a"),
        ("a@1 s@2 !@3 s@4 b@5 s@6", "a ? b"),
        ("a@1 exec@2 b@3 !@4 s@5", "b"),
        ("jitted-1-1.so@1 a@2 !@3 s@4", "a"),
        # The thread moves to another CPU while the first one's ring is full.
        ("b@1 a@2 s@3 !@9 | s@4 a@5 s@6 b@10 s@11", "a ? ? b"),
        ("b@1 a@2 s@4 s@3 s@6 | !@9 b@10 s@11", "a a ? b"),
        ("b@1 !@2 b@3 !@4 a@5 | s@6 b@7 s@8", "? b"),
    ],
)
def test_only_what_a_loss_puts_in_doubt_is_unknown(tmp_path, story, expected, piped):
    path = play(story).write(tmp_path / "perf.data", pipe=piped)
    assert files_of(io.BytesIO(path.read_bytes()) if piped else path, tmp_path) == expected
    with pyunwind.open(path, symfs=tmp_path) as recording:
        recording.inject(tmp_path / "small.data")
    assert files_of(tmp_path / "small.data", tmp_path) == expected


def test_the_other_file_may_first_be_seen_many_batches_later(tmp_path, small_batches):
    story = "a@1 s@2 !@3 " + " ".join(f"s@{time} |" for time in range(4, 204)) + " b@300 s@301"
    assert files_of(play(story).write(tmp_path / "perf.data"), tmp_path) == "a " + "? " * 200 + "b"


def test_a_loss_before_any_record_has_a_time():
    with pytest.warns(pyunwind.RecordingWarning, match="1 samples were lost"):
        assert len(list(pyunwind.open(io.BytesIO(play("!@0 steady@0").bytes())))) == 1
