"""Debian's Firefox, headless and offline. It speaks WebDriver BiDi itself, so needs no driver."""

import contextlib
import itertools
import json
import os
import re
import signal
import subprocess

from tests.support.requires import requires
from tests.support.waiting import wait_until

_OFFLINE = {"network.dns.disabled": True, "network.proxy.type": 0}


class Firefox:
    def __init__(self, socket):
        self._socket, self._numbers = socket, itertools.count()
        self.console, self.requests = [], []
        self._ask("session.new", capabilities={})
        self._tab = self._ask("browsingContext.create", type="tab")["context"]
        events = ["log.entryAdded", "network.beforeRequestSent"]
        self._ask("session.subscribe", events=events, contexts=[self._tab])

    def _ask(self, method, **params):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv())).get("id") != number:
            if message["method"] == "log.entryAdded":
                self.console.append(message["params"]["text"])
            elif not (url := message["params"]["request"]["url"]).startswith(("data:", "file:")):
                self.requests.append(url)
        assert message["type"] == "success", message
        return message["result"]

    def js(self, expression):
        """The expression's value, by way of JSON."""
        code, target = f"JSON.stringify({expression})", {"context": self._tab}
        answer = self._ask("script.evaluate", expression=code, target=target, awaitPromise=False)
        assert answer["type"] == "success", answer
        return json.loads(answer["result"].get("value", "null"))

    def open(self, path):
        self._ask("browsingContext.navigate", context=self._tab, url=path.as_uri(), wait="complete")

    def settle(self):
        wait_until(lambda: self.js("document.body.dataset.drawn") or self.console, 90)


@contextlib.contextmanager
def firefox(home):
    requires("firefox", "websocket")
    import websocket

    home.mkdir()
    settings = (f'user_pref("{key}", {json.dumps(value)});\n' for key, value in _OFFLINE.items())
    (home / "user.js").write_text("".join(settings))
    command = ["firefox-esr", "--headless", "--no-remote", "--profile", home]
    with (log := home / "log").open("w") as file:
        process = subprocess.Popen(
            [*command, "--remote-debugging-port", "0"],
            env=os.environ | {"HOME": str(home)},
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        found = wait_until(lambda: re.search(r"listening on (ws://\S+)\n", log.read_text()), 90)
        address, direct = f"{found[1]}/session", {"http_no_proxy": ["127.0.0.1"]}
        socket = websocket.create_connection(address, 90, suppress_origin=True, **direct)
        with contextlib.closing(socket):
            yield Firefox(socket)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
