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
