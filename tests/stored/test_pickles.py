"""Samples that an earlier release pickled still load. samples-1.pickle holds the demo's first three."""

import pickle
from pathlib import Path

import pyunwind
from support.known import DEMO


def test_version_1_equals_the_same_samples_read_today():
    stored = pickle.loads(Path(__file__).with_name("samples-1.pickle").read_bytes())
    with pyunwind.open(DEMO, symfs=Path(DEMO).with_name("sysroot"), backend="python") as recording:
        assert stored == list(recording)[:3]
    leaf = stored[0].frames[0]
    assert (leaf.name, Path(leaf.file).name, leaf.line) == ("count_words", "wordcount.c", 93)
    assert (leaf.kind, leaf.method) == (pyunwind.Kind.USER, pyunwind.Method.SAMPLED)
    assert (stored[0].stop, stored[0].data_address, stored[0].fields) == (pyunwind.Stop.COMPLETE, None, {})
    assert pickle.loads(pickle.dumps(stored)) == stored
