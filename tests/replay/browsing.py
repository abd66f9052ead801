"""Pages in headless browsers. Any request, console error or alert is a problem, which fails its test."""

import json
import re
import shutil
import subprocess
from contextlib import closing, contextmanager
from itertools import count

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from websocket import create_connection

CHROMIUM, FIREFOX = shutil.which("chromium"), shutil.which("firefox-esr") or shutil.which("firefox")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH")
needs_firefox = pytest.mark.skipif(not FIREFOX, reason="firefox is not on the PATH")

PATIENCE = 120
"""Seconds. A busy machine can take a minute to load Plotly."""

# Plotly's drawings are images to a screen reader, and would take most of the time.
VIOLATIONS = """axe.run({exclude: [".chart svg"]}, {resultTypes: ["violations"]}).then(found =>
    found.violations.flatMap(each => each.nodes.map(node => `${each.id}: ${node.html}`)))"""
FITS = "document.documentElement.scrollWidth <= document.documentElement.clientWidth"


class Tab:
    """Of Chromium."""

    def __init__(self, page):
        self.page, self.problems = page, []
        page.set_default_timeout(1000 * PATIENCE)
        page.on("console", lambda message: message.type == "error" and self.problems.append(message.text))
        page.on("pageerror", self.problems.append)
        page.on("dialog", lambda alert: (self.problems.append(alert.message), alert.dismiss()))
        page.on("request", lambda request: request.is_navigation_request() or self._requested(request.url))

    def _requested(self, url):
        if not url.startswith(("blob:", "data:")):
            self.problems.append(url)

    def __call__(self, selector):
        """What the selector finds, once the figures are drawn."""
        self.page.wait_for_selector("main[aria-busy=false]")
        return self.page.locator(selector)

    @property
    def address(self):
        return self.page.url.partition("#")[2]

    def go(self, address):
        self.page.goto(f"{self.page.url.partition('#')[0]}#{address}")

    def violations(self):
        self("main")
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(AXE_SCRIPT)
        return self.page.evaluate(VIOLATIONS)

    def traces(self, section, name):
        data = self(f"#{section} .chart").evaluate("chart => chart.data")
        return [trace for trace in data if trace["name"] == name and trace["x"] != [None]]

    def markers(self):
        traces = self("#plane .chart").evaluate("chart => chart.data.filter(trace => trace.customdata)")
        return {
            skill: (x, y)
            for trace in traces
            for skill, x, y in zip(trace["customdata"], trace["x"], trace["y"], strict=True)
        }

    def point_at(self, marker):
        """Plotly lays a pane over its markers, so the mouse must go to their place."""
        marker.scroll_into_view_if_needed()
        box = marker.bounding_box()
        self.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        self.page.wait_for_selector(".hovertext")

    def listed(self):
        return self("#skills td a").evaluate_all("all => all.map(a => decodeURIComponent(a.hash.slice(7)))")


class FirefoxTab:
    """Through WebDriver BiDi, since Playwright drives only its own build of Firefox."""

    def __init__(self, socket):
        self._socket, self._ids, self.problems = socket, count(), []
        self._call("session.new", capabilities={})
        self._call("session.subscribe", events=["log.entryAdded", "browsingContext.userPromptOpened"])
        self._context = self._call("browsingContext.create", type="tab")["context"]

    def _call(self, method, **parameters):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv()))["type"] == "event":
            if message["params"].get("level", "error") == "error":
                self.problems.append(message["params"])
        assert message["type"] == "success", message
        return message["result"]

    def command(self, name, **parameters):
        return self._call(f"browsingContext.{name}", context=self._context, **parameters)

    def __call__(self, expression):
        """Its value, once the figures are drawn."""
        script = f"""(async () => {{
            do await new Promise(resolve => setTimeout(resolve, 20));
            while (document.querySelector("main").ariaBusy !== "false");
            return JSON.stringify(await ({expression}) ?? null);
        }})()"""
        return json.loads(self._evaluate(script)["value"])

    def _evaluate(self, script):
        found = self._call(
            "script.evaluate", expression=script, target={"context": self._context}, awaitPromise=True
        )
        assert found["type"] == "success", found
        return found["result"]

    def violations(self):
        self._evaluate(AXE_SCRIPT)
        return self(VIOLATIONS)


@contextmanager
def firefox(profile):
    profile.mkdir()
    offline = {"network.dns.disabled": "true", "network.connectivity-service.enabled": "false"}
    (profile / "user.js").write_text("".join(f'user_pref("{name}", {it});\n' for name, it in offline.items()))
    command = [FIREFOX, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
        try:
            url = next(found[0] for line in process.stderr if (found := re.search(r"ws://\S+", line)))
            with closing(
                create_connection(f"{url}/session", timeout=PATIENCE, suppress_origin=True)
            ) as socket:
                yield FirefoxTab(socket)
        finally:
            process.terminate()
