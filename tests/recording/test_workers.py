import os
import signal
import time
import warnings

import pytest

from pyunwind.engine.workers import in_parallel
from pyunwind.errors import RecordingWarning


def test_a_warning_that_every_worker_gives_is_heard_once():
    def job(worker):
        for text in ("from all", f"from {worker.index}"):
            warnings.warn(text, RecordingWarning, stacklevel=1)

    with pytest.warns(RecordingWarning) as heard:
        in_parallel(job, 3, in_turn=False)
    texts = [str(each.message) for each in heard if each.category is RecordingWarning]
    assert sorted(texts) == ["from 0", "from 1", "from 2", "from all"]


def test_a_ctrl_c_during_the_fork_leaves_no_worker(monkeypatch):
    fork, children = os.fork, []

    def interrupted():
        if pid := fork():
            children.append(pid)
            signal.raise_signal(signal.SIGINT)
        return pid

    monkeypatch.setattr(os, "fork", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        in_parallel(lambda _: time.sleep(60), 2, in_turn=False)
    signal.signal(signal.SIGINT, previous)
    with pytest.raises(ProcessLookupError):
        os.kill(children[0], 0)
