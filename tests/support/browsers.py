"""Headless Chromium and Firefox, with real input, through the protocols that they have built in.

They open only local files. No name resolves for them, and their background services are off.
"""

import json
import os
import socket
import subprocess
import time

from support.tools import need

ENTER, ESCAPE, LEFT, UP, RIGHT = "Enter", "Escape", "ArrowLeft", "ArrowUp", "ArrowRight"
PATIENCE = 120


class Browser:
    def run(self, code):
        """Run the body of an async function among the page's own names, and return its result."""
        outcome = self._evaluate(
            f"(async () => {{ {code} }})().then(v => [v ?? null], e => `${{e}} ${{e.stack}}`)"
        )
        assert isinstance(outcome, list), outcome
        return outcome[0]

    def close(self):
        self._process.terminate()
        self._process.wait()


class Chromium(Browser):
    """https://chromedevtools.github.io/devtools-protocol/ over descriptors 3 and 4."""

    def __init__(self, folder):
        need("chromium")
        flags = [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--remote-debugging-pipe",
            f"--user-data-dir={folder}",
            *["--no-sandbox"] * (os.geteuid() == 0),
        ]
        command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *flags]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._unread, self._number, self._session = b"", 0, {}
        target = self._ask("Target.createTarget", url="about:blank")
        self._session = self._ask("Target.attachToTarget", **target, flatten=True)
        self._ask("Page.enable")

    def close(self):
        super().close()
        self._process.stdin.close()
        self._process.stdout.close()

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read(1 << 20)
            assert more, "Chromium has ended"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def _ask(self, method, until=None, **params):
        self._number += 1
        request = {"id": self._number, "method": method, "params": params} | self._session
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        result = None
        while result is None or until:
            message = self._receive()
            assert "error" not in message, message
            result = message["result"] if message.get("id") == self._number else result
            until = None if message.get("method") == until else until
        return result

    def _evaluate(self, expression):
        answer = self._ask("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        return answer["result"].get("value", answer)

    def open(self, url):
        self._ask("Page.navigate", url=url, until="Page.loadEventFired")

    def reload(self):
        self._ask("Page.reload", until="Page.loadEventFired")

    def resize(self, width, height):
        self._ask(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    def point(self, x, y, clicks=0):
        self._ask("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)
        for count in range(1, clicks + 1):
            for kind in ("mousePressed", "mouseReleased"):
                self._ask("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=count)

    def tap(self, x, y):
        self._ask("Input.dispatchTouchEvent", type="touchStart", touchPoints=[{"x": x, "y": y}])
        self._ask("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])

    def press(self, key):
        text = {"text": key} if len(key) == 1 else {}
        self._ask("Input.dispatchKeyEvent", type="keyDown", key=key, **text)
        self._ask("Input.dispatchKeyEvent", type="keyUp", key=key)


FIREFOX_PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "app.normandy.enabled": False,
    "browser.region.update.enabled": False,
    "browser.startup.page": 0,
}
# https://w3c.github.io/webdriver/#keyboard-actions
WEBDRIVER_KEYS = {ENTER: "\ue006", ESCAPE: "\ue00c", LEFT: "\ue012", UP: "\ue013", RIGHT: "\ue014"}


class Firefox(Browser):
    """https://firefox-source-docs.mozilla.org/testing/marionette/Protocol.html on a port that it picks."""

    def __init__(self, folder):
        need("firefox-esr")
        lines = [
            f"user_pref({json.dumps(name)}, {json.dumps(value)});"
            for name, value in FIREFOX_PREFERENCES.items()
        ]
        (folder / "user.js").write_text("\n".join(lines))
        command = ["firefox-esr", "--headless", "--marionette", "--no-remote", "--profile", folder]
        environment = os.environ | {"HOME": str(folder)}
        self._process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment
        )
        port, deadline = folder / "MarionetteActivePort", time.monotonic() + PATIENCE
        while not (port.exists() and port.read_text()):
            assert time.monotonic() < deadline and self._process.poll() is None, "Firefox did not start"
            time.sleep(0.05)
        with socket.create_connection(("127.0.0.1", int(port.read_text())), PATIENCE) as connection:
            self._stream = connection.makefile("rwb")
        self._receive()
        self._ask("NewSession")

    def close(self):
        self._stream.close()
        super().close()

    def _receive(self):
        size = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(size)))

    def _ask(self, command, **params):
        request = json.dumps([0, 0, f"WebDriver:{command}", params]).encode()
        self._stream.write(b"%d:%s" % (len(request), request))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result

    def _evaluate(self, expression):
        # Only a script element sees what the page declared with `const`.
        script = """
            const element = document.createElement("script");
            window.finish = arguments[1];
            element.textContent = `${arguments[0]}.then((outcome) => finish(JSON.stringify(outcome)))`;
            document.head.append(element);
        """
        return json.loads(self._ask("ExecuteAsyncScript", script=script, args=[expression])["value"])

    def open(self, url):
        self._ask("Navigate", url=url)

    def reload(self):
        self._ask("Refresh")

    def resize(self, width, height):
        self._ask("SetWindowRect", width=width, height=height)

    def _act(self, kind, x, y, presses):
        pressed = [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}] * presses
        actions = [{"type": "pointerMove", "x": round(x), "y": round(y), "duration": 0}, *pressed]
        source = {"type": "pointer", "id": kind, "parameters": {"pointerType": kind}, "actions": actions}
        self._ask("PerformActions", actions=[source])

    def point(self, x, y, clicks=0):
        self._act("mouse", x, y, clicks)

    def tap(self, x, y):
        self._act("touch", x, y, 1)

    def press(self, key):
        actions = [{"type": kind, "value": WEBDRIVER_KEYS.get(key, key)} for kind in ("keyDown", "keyUp")]
        self._ask("PerformActions", actions=[{"type": "key", "id": "keys", "actions": actions}])
