"""Debian's Chromium, headless and offline, driven through selenium."""

import contextlib
import json
import shutil
import statistics

from tests.support.requires import requires
from tests.support.waiting import PATIENCE_SEC, wait_until

LAPTOP = 1366, 768
_FLAGS = (
    *("--headless=new", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"),
    *("--disable-background-networking", "--disable-component-update", "--no-first-run"),
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"),
)
# The mean luminance of each row of pixels in a painted heat map, and the ranks at its ends.
_LUMINANCES = """
const [plot, done] = [document.getElementById(arguments[0]), arguments[1]];
const [image, settings] = [new Image(), { willReadFrequently: true }];
image.onload = () => {
  const pen = new OffscreenCanvas(image.width, image.height).getContext("2d", settings);
  pen.drawImage(image, 0, 0);
  const rows = Array.from({ length: image.height }, (_, y) => {
    const pixels = pen.getImageData(0, y, image.width, 1).data;
    const weigh = (sum, v, i) => sum + [0.2126, 0.7152, 0.0722, 0][i % 4] * (v / 255) ** 2.2;
    return pixels.reduce(weigh, 0) / image.width;
  });
  const edge = (name) => plot.querySelector(".hm image")[name].baseVal.value;
  const ends = [edge("y"), edge("y") + edge("height")];
  done([rows, ends.map((y) => plot._fullLayout.yaxis.p2d(y))]);
};
image.src = plot.querySelector(".hm image").href.baseVal;
"""


@contextlib.contextmanager
def chromium(logs=True):
    requires("chromium", "selenium")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in _FLAGS:
        options.add_argument(flag)
    if logs:
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as driver:
        driver.command_executor.client_config.timeout = PATIENCE_SEC + 10
        driver.set_page_load_timeout(PATIENCE_SEC)
        driver.set_script_timeout(PATIENCE_SEC)
        resize(driver, *LAPTOP)
        yield driver


def resize(driver, width, height):
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def open_page(driver, path):
    """Load a page, wait until it is drawn, and give the URLs that the browser asked for."""
    driver.get("about:blank")
    driver.get_log("browser")
    requests(driver)
    driver.get(path.as_uri())
    drawn = "return document.body.dataset.drawn"

    def is_drawn():
        assert console(driver) == []
        return driver.execute_script(drawn)

    wait_until(is_drawn, what=f"{path} to be drawn")
    return requests(driver)


def console(driver):
    """What was logged since the last call: errors, warnings and all."""
    return [entry["message"] for entry in driver.get_log("browser")]


def requests(driver):
    """The URLs asked for since the last call, but for those that hold their own data."""
    events = (json.loads(entry["message"])["message"] for entry in driver.get_log("performance"))
    sent = (event for event in events if event["method"] == "Network.requestWillBeSent")
    urls = (event["params"]["request"]["url"] for event in sent)
    return [url for url in urls if not url.startswith("data:")]


def darkest_ranks(driver, plot):
    """The first and last rank of a heat map's darkest pixels, and their contrast ratio (WCAG's)."""
    rows, (top, bottom) = driver.execute_async_script(_LUMINANCES, f"plot-{plot}")
    dark = [y for y, luminance in enumerate(rows) if luminance == min(rows)]
    first, last = (top + (bottom - top) * y / len(rows) for y in (dark[0], dark[-1] + 1))
    return (
        round(first + 0.5),
        round(last - 0.5),
        (statistics.median(rows) + 0.05) / (min(rows) + 0.05),
    )
