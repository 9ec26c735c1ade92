"""Names and lines from files other than the one that ran."""

import lzma
import os
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pyunwind.binary.finding.finder import FileFinder
from pyunwind.errors import RecordingWarning
from support.modules import add_to_cache, build, build_id_of, mapped, names, offset_of, put
from support.tools import need, run


def split(program, root):
    """Put a stripped copy at /bin/app in `root`, and return its debug file."""
    debug, stripped = root.parent / "app.debug", put(program, root / "bin/app")
    run("objcopy", "--only-keep-debug", program, debug)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", stripped)
    return debug


def static_function(program, finder):
    module = mapped(program, finder, path="/bin/app", build_id=build_id_of(program))
    offsets = [offset_of(program, "hidden")]
    return names(module, offsets)[0], bool(module.lines(offsets)[0])


@pytest.mark.parametrize("folder", ["bin", "bin/.debug", "usr/lib/debug/bin"])
def test_a_debug_link_is_followed_only_to_the_file_with_its_crc(folder, tmp_path):
    program, root = build(tmp_path / "app", "-g", "-Wl,--build-id=none"), tmp_path / "root"
    debug = put(split(program, root), root / folder / "app.debug")
    assert static_function(program, FileFinder(root)) == ("hidden", True)
    debug.write_bytes(debug.read_bytes().replace(b"hidden", b"forged"))
    assert static_function(program, FileFinder(root)) == (None, False)


def test_a_debug_file_is_found_by_build_id_and_must_have_it(program, rebuilt, tmp_path):
    root, build_id = tmp_path / "root", build_id_of(program)
    place = put(split(program, root), root / f"usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug")
    assert static_function(program, FileFinder(root)) == ("hidden", True)
    put(rebuilt, place)
    assert static_function(program, FileFinder(root)) == (None, False)


def test_a_debug_file_is_found_in_the_cache_and_among_binaries(program, tmp_path):
    root = tmp_path / "root"
    debug = split(program, root)
    add_to_cache(tmp_path / "cache", debug, build_id=build_id_of(program), name="debug")
    assert static_function(program, FileFinder(root, tmp_path / "cache")) == ("hidden", True)
    assert static_function(program, FileFinder(root, binaries=[program.parent])) == ("hidden", True)


def test_minidebuginfo_names_static_functions(program, tmp_path):
    root = tmp_path / "root"
    run("objcopy", "--strip-debug", split(program, root), tmp_path / "mini")
    (tmp_path / "mini.xz").write_bytes(lzma.compress((tmp_path / "mini").read_bytes()))
    run("objcopy", f"--add-section=.gnu_debugdata={tmp_path}/mini.xz", root / "bin/app")
    assert static_function(program, FileFinder(root)) == ("hidden", False)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class TestDebuginfod:
    @pytest.fixture(autouse=True)
    def cache(self, tmp_path, monkeypatch):
        monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "downloads"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        (tmp_path / "empty").mkdir()
        return tmp_path / "downloads"

    def test_files_are_fetched_when_asked_for_and_then_kept(self, program, tmp_path, monkeypatch):
        put(split(program, tmp_path / "served"), tmp_path / "served/app.debug")
        port = free_port()
        command = [need("debuginfod"), "-F", "-d", ":memory:", "-p", str(port), tmp_path / "served"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{port}/")
                deadline = time.monotonic() + 60
                with pytest.MonkeyPatch.context() as quiet:
                    quiet.setattr("warnings.warn", lambda *_, **__: None)
                    while static_function(program, FileFinder(tmp_path / "empty")) != ("hidden", True):
                        assert time.monotonic() < deadline
                        time.sleep(0.2)
            finally:
                server.kill()
        assert static_function(program, FileFinder(tmp_path / "empty")) == ("hidden", True)
        monkeypatch.delenv("DEBUGINFOD_URLS")
        assert static_function(program, FileFinder(tmp_path / "empty")) == (None, False)

    @pytest.fixture
    def serve(self, monkeypatch):
        """Answer every request with one body, and count the requests."""

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                server.requests += 1
                self.send_response(200)
                self.send_header("Content-Length", str(server.length))
                self.end_headers()
                self.wfile.write(server.body)

        def answer(body, length=None):
            server.body, server.length, server.requests = body, length or len(body), 0
            return server

        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{server.server_port}")
            yield answer
            server.shutdown()

    def test_a_server_that_sends_another_build_is_not_believed(self, serve, program, rebuilt, tmp_path):
        server = serve(rebuilt.read_bytes())
        assert static_function(program, FileFinder(tmp_path / "empty")) == (None, False)
        assert server.requests == 1

    def test_a_broken_download_is_not_kept_nor_its_server_asked_again(self, serve, program, cache, tmp_path):
        server, finder = serve(program.read_bytes()[:5000], length=20000), FileFinder(tmp_path / "empty")
        with pytest.warns(RecordingWarning, match="debuginfod") as caught:
            assert not any(mapped(program, finder, build_id=digit * 40).elf for digit in "123")
        assert (len(caught), server.requests) == (1, 1)
        assert not any(files for _, _, files in os.walk(cache))

    def test_a_download_past_the_size_limit_is_refused(self, serve, program, tmp_path, monkeypatch):
        serve(program.read_bytes())
        monkeypatch.setenv("DEBUGINFOD_MAXSIZE", "1000")
        module = mapped(program, FileFinder(tmp_path / "empty"), build_id=build_id_of(program))
        assert not module.elf
        assert "limit" in module.attempts[-1].outcome
