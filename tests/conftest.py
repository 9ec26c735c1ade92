import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs every tool, so a skip there hides a test."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def known(tmp_path_factory):
    """A recording of support/known.c, made on this machine."""
    from support import known

    folder = tmp_path_factory.mktemp("known")
    known.build(folder)
    return known.record(folder, flags=["--sample-cpu"])


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """The demo recording, repeated until it is worth sharing between processes."""
    from workloads import scale_up

    from support.known import DEMO

    path = tmp_path_factory.mktemp("large") / "perf.data"
    scale_up(DEMO, path, 150_000)
    yield path
    path.unlink()
