import pytest

from pyunwind.perfdata import order, windows


@pytest.fixture
def small_batches(monkeypatch):
    """Make a few hundred records cross the edges of steps and batches."""
    monkeypatch.setattr(order, "BATCH_BYTES", 2000)
    monkeypatch.setattr(windows, "STEP_BYTES", 500)
