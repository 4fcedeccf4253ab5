"""Headless Firefox through WebDriver BiDi. Playwright drives only builds of its own."""

import base64
import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from itertools import count

import pytest
from websockets.sync.client import connect

from tests.twins import wait_until

# Whatever it would fetch in the background goes to a port where nobody listens.
_PREFERENCES = {
    "network.proxy.type": 1,
    **{f"network.proxy.{kind}": "127.0.0.1" for kind in ("http", "ssl")},
    **{f"network.proxy.{kind}_port": 9 for kind in ("http", "ssl")},
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.dns.forceResolve": "127.0.0.1",
    "media.autoplay.default": 0,
}


class Tab:
    def __init__(self, socket):
        self._socket, self._ids = socket, count()
        self._call("session.new", capabilities={})
        self._context = self._call("browsingContext.getTree")["contexts"][0]["context"]
        self._call(
            "browsingContext.setViewport", context=self._context, viewport={"width": 1366, "height": 768}
        )

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, expression):
        script = f"(async () => JSON.stringify((await ({expression})) ?? null))()"
        done = self._call(
            "script.evaluate", expression=script, target={"context": self._context}, awaitPromise=True
        )
        assert done["type"] == "success", done
        return json.loads(done["result"]["value"])

    def wait_for(self, expression):
        wait_until(lambda: self.evaluate(expression), 240)

    def screenshot(self):
        return base64.b64decode(
            self._call("browsingContext.captureScreenshot", context=self._context)["data"]
        )

    def _call(self, method, **parameters):
        self._socket.send(
            json.dumps({"id": (number := next(self._ids)), "method": method, "params": parameters})
        )
        while (answer := json.loads(self._socket.recv(240))).get("id") != number:
            pass
        assert answer["type"] == "success", answer
        return answer["result"]


@contextmanager
def firefox(folder):
    if (program := shutil.which("firefox-esr") or shutil.which("firefox")) is None:
        pytest.skip("This needs Firefox: apt install firefox-esr libavcodec-extra.")
    folder.mkdir()
    lines = (f"user_pref({json.dumps(key)}, {json.dumps(value)});\n" for key, value in _PREFERENCES.items())
    (folder / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--no-remote", "--profile", folder, "--remote-debugging-port=0"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            command, env=os.environ | {"HOME": str(folder)}, stdout=log, stderr=log, start_new_session=True
        ) as browser,
    ):
        try:
            wait_until(lambda: "ws://" in (folder / "log").read_text() or browser.poll() is not None, 240)
            [address] = re.findall(r"ws://\S+", (folder / "log").read_text())
            with connect(f"{address}/session", max_size=None, proxy=None, open_timeout=240) as socket:
                yield Tab(socket)
        finally:
            os.killpg(browser.pid, signal.SIGKILL)
