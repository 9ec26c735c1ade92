import hashlib
import importlib

import pytest

from support.tools import ROOT

RELEASE = b"stands in for the release"


@pytest.fixture
def tarball(monkeypatch, tmp_path):
    """The module, on a machine without apt, with a local file as upstream."""
    monkeypatch.syspath_prepend(ROOT)
    module = importlib.import_module("ci.tarball")
    monkeypatch.delenv(module.SOURCE_VARIABLE, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(module, "SHA256", hashlib.sha256(RELEASE).hexdigest())
    monkeypatch.setattr(module, "UPSTREAM", (tmp_path / "upstream").as_uri())
    return module


def test_without_apt_upstream_serves(tarball, tmp_path):
    (tmp_path / "upstream").write_bytes(RELEASE)
    assert tarball.fetch() == RELEASE


def test_altered_download_is_refused_and_each_source_accounted_for(tarball, tmp_path):
    (tmp_path / "upstream").write_bytes(RELEASE + b"!")
    with pytest.raises(tarball.BuildError, match=r"cannot run apt-get.*\n.*upstream: its SHA-256 is not"):
        tarball.fetch()


def test_named_file_is_the_only_source(tarball, tmp_path, monkeypatch):
    (tmp_path / "upstream").write_bytes(RELEASE)
    monkeypatch.setenv(tarball.SOURCE_VARIABLE, str(tmp_path / "local"))
    with pytest.raises(tarball.BuildError, match="No such file"):
        tarball.fetch()
    (tmp_path / "local").write_bytes(RELEASE)
    assert tarball.fetch() == RELEASE
