"""A reader of hpcprof's pages, in Chromium."""

from hpcprof.commands import main
from tests.support.browser import open_page
from tests.support.waiting import wait_until


class Browser:
    def __init__(self, driver):
        self.driver, self.path = driver, None
        self.js = driver.execute_script

    def open(self, directory):
        """The run's page, as the command writes it. Opening it asks for nothing else."""
        path = directory.with_suffix(".html")
        if path != self.path:
            assert main(["report", str(directory), "--html", str(path)]) == 0
            self.load(path)
        return self

    def load(self, path):
        assert open_page(self.driver, path) == [path.as_uri()]
        self.path = path
        return self

    def settle(self):
        wait_until(lambda: self.js("return document.body.dataset.drawn"), what="the page")

    def press(self, selector, *keys):
        """Type into an element, or with None into the one that has the focus."""
        driver = self.driver
        target = selector and driver.find_element("css selector", selector)
        (target or driver.switch_to.active_element).send_keys(*keys)
        self.settle()

    def fill(self, selector, text):
        select_all, delete, enter = "\ue009a\ue000", "\ue003", "\ue007"  # WebDriver's keys
        self.press(selector, select_all, delete, text, enter)

    def pick(self, text):
        self.fill("#picker input", text)

    def visible(self, table, title):
        index = self.texts(f"#table-{table} th").index(title) + 1
        script = "return [...document.querySelectorAll(arguments[0])]"
        script += ".filter(cell => cell.offsetHeight).map(cell => cell.textContent)"
        return self.js(script, f"#table-{table} tbody td:nth-child({index})")

    def range(self, plot, axis="xaxis"):
        return self.js(f"return document.getElementById('plot-{plot}')._fullLayout.{axis}.range")

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.js(script, selector)

    def click(self, selector, text):
        element = self.driver.find_elements("css selector", selector)
        self.js("arguments[0].scrollIntoView({block: 'center'})", element[0])
        element[self.texts(selector).index(text)].click()
        self.settle()

    def column(self, table, title, rows="tr"):
        index = self.texts(f"#table-{table} th").index(title) + 1
        return self.texts(f"#table-{table} tbody {rows} td:nth-child({index})")

    def traces(self, plot):
        data = self.js(f"return document.getElementById('plot-{plot}').data")
        return {trace.get("name"): trace for trace in data}

    def view(self, plot, label):
        self.click(f"[data-plot={plot}] .tabs button", label)
        return self.traces(plot)[None]

    def pixel(self, plot, x, y):
        """Where in the window a point of the data is, once its plot is in view."""
        script = """
            const [id, x, y] = arguments, plot = document.getElementById(id);
            plot.scrollIntoView({block: "center"});
            return new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))
                .then(() => {
                    const [box, {xaxis, yaxis}] = [plot.getBoundingClientRect(), plot._fullLayout];
                    Plotly.Fx.unhover(id);
                    return [box.x + xaxis._offset + xaxis.d2p(x),
                            box.y + yaxis._offset + yaxis.d2p(y)];
                });
        """
        # Else the plot would scroll under the mouse, and show the label of some other point.
        self.move_mouse(0, 0)
        return self.js(script, f"plot-{plot}", x, y)

    def drag(self, plot, start, end):
        points = self.pixel(plot, *start), self.pixel(plot, *end)
        for kind, i in (("Moved", 0), ("Pressed", 0), ("Moved", 1), ("Released", 1)):
            event = {"type": f"mouse{kind}", "x": points[i][0], "y": points[i][1], "button": "left"}
            self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", event | {"clickCount": 1})
        wait_until(lambda: self.texts(f"[data-plot={plot}] .unzoom:not(.idle)"), what="the zoom")
        self.settle()

    def hover(self, plot, x, y):
        """Move the mouse to a point of the data, and read the label that comes up."""
        self.move_mouse(*self.pixel(plot, x, y))
        return " ".join(wait_until(lambda: self.texts(f"#plot-{plot} .hoverlayer text")))

    def move_mouse(self, x, y):
        event = {"type": "mouseMoved", "x": x, "y": y}
        self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", event)

    def boxes(self, flame, side=0):
        """Name, share of the width, and share of that which is painted as work."""
        script = """
            const graph = document.querySelectorAll(`#${arguments[0]} .flame`)[arguments[1]];
            return [...graph.children].map(box => [box.textContent,
                box.offsetWidth / graph.clientWidth,
                parseFloat(getComputedStyle(box).backgroundImage.match(/[\\d.]+%/) ?? NaN) / 100]);
        """
        return {name: (width, work) for name, width, work in self.js(script, flame, side)}
