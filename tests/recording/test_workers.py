import warnings

import pytest

from pyunwind.engine.workers import Board, in_parallel
from pyunwind.errors import RecordingWarning


def test_a_warning_that_every_worker_gives_is_heard_once():
    def job(worker):
        for text in ("from all", f"from {worker.index}"):
            warnings.warn(text, RecordingWarning, stacklevel=1)

    with pytest.warns(RecordingWarning) as heard:
        in_parallel(job, 3, in_turn=False)
    texts = [str(each.message) for each in heard if each.category is RecordingWarning]
    assert sorted(texts) == ["from 0", "from 1", "from 2", "from all"]


@pytest.mark.parametrize(
    ("steps", "size", "reused"),
    [(3, 1, 3), (20, 1, 6), (3, Board.SLOT_BYTES, 0)],
    ids=["near", "far", "large"],
)
def test_a_worker_that_lags_takes_only_the_steps_that_are_not_on_the_board(steps, size, reused):
    def job(worker):
        with worker.turn():  # The second begins when the first has ended.
            return [worker.once(lambda n=n: (n, worker.index, bytes(size)))[:2] for n in range(steps)]

    first, second = in_parallel(job, 2, in_turn=True)
    assert first == [(n, 0) for n in range(steps)]
    assert second == [(n, int(n < steps - reused)) for n in range(steps)]
