"""Fetching from servers of our own, on the loopback interface."""

import socket
import subprocess
import sys
import threading
import time
import warnings
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from pyunwind.binary.finding.finder import FileFinder
from pyunwind.errors import RecordingWarning
from support.modules import build_id_of, mapped, names, offset_of, put
from support.tools import need, run

pytestmark = pytest.mark.filterwarnings("error::pyunwind.errors.RecordingWarning")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        with suppress(OSError):
            self.server.answer(self)

    def send(self, body, length=None):
        self.send_response(200)
        self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(monkeypatch):
    """Start a server that calls `answer` with each request, and list it after the earlier ones."""
    servers = []

    def start(answer):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.answer, server.requests, server.url = answer, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("DEBUGINFOD_URLS", " ".join(one.url for one in servers))
        return server

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def sending(file):
    return lambda request: request.send(file.read_bytes())


def missing(program, finder=None):
    return mapped(program, finder, path="/gone/app", build_id=build_id_of(program))


def cached():
    return [path for path in Path(".cache").rglob("*") if path.is_file()]


def assert_given_up(program, reason):
    with pytest.warns(RecordingWarning, match=f"debuginfod .*{reason}"):
        assert not missing(program).elf
    assert cached() == []


def test_elfutils_server_is_asked_and_its_client_shares_the_cache(old, monkeypatch):
    run("objcopy", "--only-keep-debug", old, put(old, Path("served/app.debug")))
    run("objcopy", "--strip-all", old, "served/app")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    leaf, deadline = [offset_of(old, "old_leaf")], time.monotonic() + 60
    command = [need("debuginfod"), "-F", "-d", ":memory:", "-p", str(port), "served"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{port}/")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                while names(missing(old), leaf) != ["old_leaf"]:
                    assert time.monotonic() < deadline
                    time.sleep(0.1)
        finally:
            server.kill()
    assert names(missing(old), leaf) == ["old_leaf"]
    assert run("debuginfod-find", "executable", build_id_of(old)).stdout.strip() == missing(old).elf.path
    monkeypatch.delenv("DEBUGINFOD_URLS")
    assert not missing(old).elf


def test_another_build_is_neither_used_nor_cached(serve, old, new):
    serve(sending(new))
    assert_given_up(old, f"has build id {build_id_of(new)}")


def test_a_download_that_is_cut_short_is_not_cached(serve, old):
    serve(lambda request: request.send(old.read_bytes()[:-100], length=old.stat().st_size))
    assert_given_up(old, "cut short")


def test_a_wrong_file_in_the_cache_is_replaced(serve, old, new):
    place = put(new, Path(".cache/debuginfod_client", build_id_of(old), "executable"))
    serve(sending(old))
    assert missing(old).elf
    assert place.read_bytes() == old.read_bytes()


def test_a_file_that_no_server_has_is_missing_without_a_warning(serve, old):
    server = serve(lambda request: request.send_error(404))
    module = missing(old)
    assert not module.elf
    assert module.attempts[-1] == (f"{server.url}/buildid/{build_id_of(old)}/executable", "not found")


def test_a_failing_server_is_reported_once_and_the_next_is_asked(serve, old, new):
    failing = serve(lambda request: request.send_error(503))
    serve(lambda request: request.send((old if build_id_of(old) in request.path else new).read_bytes()))
    finder = FileFinder()
    with pytest.warns(RecordingWarning, match=f"{failing.url}: HTTP status 503") as caught:
        assert missing(old, finder).elf and missing(new, finder).elf
    assert len(caught) == 1


def test_one_failure_is_tried_again(serve, old):
    server = serve(lambda one: one.send(old.read_bytes()) if server.requests[1:] else one.send_error(500))
    assert missing(old).elf


def test_a_server_that_hangs_up_is_not_asked_again(serve, old, new):
    server, finder = serve(lambda request: None), FileFinder()
    with pytest.warns(RecordingWarning, match="debuginfod"):
        assert not (missing(old, finder).elf or missing(new, finder).elf)
    assert len(server.requests) == 1


@pytest.mark.parametrize("status", [200, 404])
def test_forked_workers_make_one_request(status, serve, old):
    server = serve(sending(old) if status == 200 else lambda request: request.send_error(status))
    script = f"""if True:
        import os
        from pyunwind.binary.finding.finder import FileFinder
        module = FileFinder().module("/gone", start=0, end=4096, offset=0, build_id="{build_id_of(old)}")
        os.fork(), os.fork()
        os.write(1, b"y" if module.elf else b"n")
    """
    assert run(sys.executable, "-c", script).stdout == ("yyyy" if status == 200 else "nnnn")
    assert len(server.requests) == 1


def test_a_reply_that_announces_too_much_is_not_read(serve, old):
    serve(lambda request: request.send(b"", length=100 << 30))
    assert_given_up(old, "larger than the limit")


def test_an_endless_reply_is_given_up_at_the_limit(serve, old, monkeypatch):
    def endless(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        while True:
            request.wfile.write(bytes(1 << 16))

    serve(endless)
    monkeypatch.setenv("DEBUGINFOD_MAXSIZE", "1000000")
    assert_given_up(old, "larger than the limit")


@pytest.mark.parametrize(
    ("head", "variable", "reason"),
    [
        (b"HTTP/1.0 200 OK\r\nHeader: ", "DEBUGINFOD_TIMEOUT", "timed out"),
        (b"HTTP/1.0 200 OK\r\n\r\n", "DEBUGINFOD_TIMEOUT", "timed out"),
        (b"HTTP/1.0 200 OK\r\n\r\n", "DEBUGINFOD_MAXTIME", "MAXTIME"),
    ],
    ids=["header", "body", "maxtime"],
)
def test_a_trickling_reply_is_given_up(head, variable, reason, serve, old, monkeypatch):
    over = threading.Event()

    def trickle(request):
        request.wfile.write(head)
        while not over.wait(0.05):
            request.wfile.write(b"x")

    serve(trickle)
    monkeypatch.setenv(variable, "1")
    try:
        assert_given_up(old, reason)
    finally:
        over.set()


def test_a_url_needs_no_scheme(serve, old, monkeypatch):
    monkeypatch.setenv("DEBUGINFOD_URLS", serve(sending(old)).url.removeprefix("http://") + "/")
    assert missing(old).elf


def test_a_folder_can_be_the_server(old, new, monkeypatch):
    put(old, Path("served/buildid", build_id_of(old), "executable"))
    monkeypatch.setenv("DEBUGINFOD_URLS", Path("served").absolute().as_uri())
    assert missing(old).elf and not missing(new).elf


def test_headers_are_sent_but_secrets_do_not_follow_a_redirection(serve, old, monkeypatch):
    def redirect(request):
        request.send_response(302)
        request.send_header("Location", second.url)
        request.end_headers()

    first, second = serve(redirect), serve(sending(old))
    Path("headers").write_bytes(b"Authorization: Bearer a:b\r\n\r\nno header\nX-Team: tools \n")
    monkeypatch.setenv("DEBUGINFOD_HEADERS_FILE", "headers")
    assert missing(old).elf
    sent = [server.requests[0].headers for server in (first, second)]
    assert [(one["Authorization"], one["X-Team"]) for one in sent] == [
        ("Bearer a:b", "tools"),
        (None, "tools"),
    ]


def test_a_server_under_ima_enforcing_is_not_asked(serve, old, monkeypatch):
    enforced, plain = serve(sending(old)), serve(sending(old))
    monkeypatch.setenv("DEBUGINFOD_URLS", f"ima:enforcing {enforced.url} ima:ignore")
    assert_given_up(old, "ima:enforcing")
    monkeypatch.setenv("DEBUGINFOD_URLS", f"ima:enforcing ima:ignore {plain.url}")
    assert missing(old).elf
    assert (len(enforced.requests), len(plain.requests)) == (0, 1)
