"""Drives Chromium through its DevTools protocol, over a pair of pipes."""

import base64
import fcntl
import json
import os
import select
import shutil
import subprocess
import time

import pytest

TIMEOUT_SECONDS = 60
KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, " ": 32, "ArrowUp": 38}
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # which containers cannot give it; it shows only our own pages
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-extensions",
    "--disable-features=BackForwardCache,RenderDocument",
    "--blink-settings=primaryPointerType=4,primaryHoverType=2",  # a mouse
    # Names under .test lead to this machine, and no other name leads anywhere.
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser:
    def __init__(self, profile):
        program = shutil.which("chromium")
        if program is None:
            pytest.skip("there is no chromium")
        its_input, self._output = os.pipe()
        self._input, its_output = os.pipe()
        # It wants them as descriptors 3 and 4, which the shell arranges.
        ends = [fcntl.fcntl(end, fcntl.F_DUPFD, 10) for end in (its_input, its_output)]
        script = f'exec "$@" 3<&{ends[0]} 4>&{ends[1]}'
        command = ["bash", "-c", script, "bash", program, *FLAGS, f"--user-data-dir={profile}"]
        self._process = subprocess.Popen(
            [*command, "about:blank"], pass_fds=ends, stderr=subprocess.DEVNULL
        )
        for end in its_input, its_output, *ends:
            os.close(end)
        self._unread = b""
        self._n_calls = 0
        self.events = []

    def close(self):
        os.close(self._output)  # at which it exits
        try:
            self._process.wait(TIMEOUT_SECONDS)
        finally:
            self._process.kill()
            os.close(self._input)

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._input], [], [], TIMEOUT_SECONDS)[0], "Chromium is silent"
            part = os.read(self._input, 1 << 20)
            assert part, "Chromium has exited"
            self._unread += part
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, session=None, **params):
        self._n_calls += 1
        message = {"id": self._n_calls, "method": method, "params": params}
        data = json.dumps(message | ({"sessionId": session} if session else {})).encode() + b"\0"
        while data:
            data = data[os.write(self._output, data) :]
        while (message := self._receive()).get("id") != self._n_calls:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]


class Page:
    """A browser's one tab."""

    def __init__(self, browser):
        self._browser = browser
        target = browser.call("Target.createTarget", url="about:blank")["targetId"]
        attached = browser.call("Target.attachToTarget", targetId=target, flatten=True)
        self._session = attached["sessionId"]
        for domain in "Runtime", "Log", "Network":
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def call(self, method, **params):
        return self._browser.call(method, self._session, **params)

    def events(self, method):
        self.run("0")
        return [event["params"] for event in self._browser.events if event.get("method") == method]

    def forget_events(self):
        self._browser.events.clear()

    def run(self, script):
        """The value of JavaScript in which `$` and `$$` find elements."""
        options = {"returnByValue": True, "awaitPromise": True, "includeCommandLineAPI": True}
        reply = self.call("Runtime.evaluate", expression=script, **options)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def wait(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not self.run(f"Boolean({condition})"):
            assert time.monotonic() < deadline, f"not {condition}: {self.text('body')[:2000]}"
            time.sleep(0.01)

    def open(self, url):
        self.run("window.isOld = true")
        self.call("Page.navigate", url=url)
        self.wait("!window.isOld && document.readyState === 'complete'")

    def text(self, selector):
        """What shows of the last such element."""
        return self.run(f"$$({selector!r}).pop().innerText")

    def count(self, selector):
        return self.run(f"$$({selector!r}).length")

    def show_as(self, width, height, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])

    def type(self, text):
        self.call("Input.insertText", text=text)

    def press(self, key, shift=False):
        event = {"key": key, "windowsVirtualKeyCode": KEY_CODES[key], "modifiers": 8 * shift}
        text = {"Enter": "\r", " ": " "}.get(key, "")
        self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def tab_to(self, name, back=False):
        """Presses Tab until the control with this label or text has the focus."""
        label = "(e => e.ariaLabel || e.name || (e.labels?.[0] || e).innerText.trim())"
        for _ in range(60):
            self.press("Tab", shift=back)
            if self.run(f"{label}(document.activeElement)") == name:
                return
        raise AssertionError(f"the keyboard does not reach {name}")

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
