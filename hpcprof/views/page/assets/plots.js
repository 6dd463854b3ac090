// Drawing the plots: their views, their zoom, and the rows of the ranks that are picked.
"use strict";
{
  // A plot is drawn in light colours, which a saved picture keeps. page.css darkens it on screen.
  const font = { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#3a4452" };
  const axis = {
    automargin: true,
    gridcolor: "#e9ecf0",
    linecolor: "#b9c1cb",
    showline: true,
    ticks: "outside",
    ticklen: 3,
    tickcolor: "#b9c1cb",
    title: { standoff: 8, font },
    zeroline: false,
    exponentformat: "SI",
  };
  const template = {
    data: { heatmap: [{ colorbar: { thickness: 12, outlinewidth: 0, ypad: 0, title: { font } } }] },
    layout: {
      font,
      xaxis: axis,
      yaxis: axis,
      showlegend: false,
      legend: { orientation: "h", traceorder: "normal", x: 0, y: 1, yanchor: "bottom" },
      hoverlabel: { bgcolor: "#fff", bordercolor: "#5b6675", font, namelength: -1, align: "left" },
    },
  };
  const NOT_OBSERVED = 255; // in a rank's row, as in packing.py
  // By key: how the length of the x axis changes, and how far it moves.
  const KEYS = { "+": [0.5, 0], "=": [0.5, 0], "-": [2, 0], ArrowLeft: [1, -0.25], ArrowRight: [1, 0.25] };
  const STEPS = { ArrowLeft: [-0.01, 0], ArrowRight: [0.01, 0], ArrowUp: [0, -0.03], ArrowDown: [0, 0.03] };

  const figures = [];
  let zoomedSec = null; // the range of every axis of elapsed time
  const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

  // A heat map of these ranks' own rows, for a plot that bins ranks or leaves some out.
  const unbinned = async (view, trace, ranks) => {
    const rows = view.by_rank;
    const cells = new Uint8Array(await (rows.read ??= unzip(rows.cells).arrayBuffer()));
    const decimals = Math.min(Math.max(-Math.floor(Math.log10(rows.step)), 0), 20);
    const read = (cell) => (cell === NOT_OBSERVED ? null : Number((rows.low + cell * rows.step).toFixed(decimals)));
    const z = ranks.map((r) => Array.from(cells.subarray(r * rows.n_columns, (r + 1) * rows.n_columns), read));
    const words = (value) => plain(rows.names[value] ?? `${view.label}: ${value} ${rows.unit}`);
    const [from, to] = view.layout.xaxis.range;
    const [dx, n] = [(to - from) * rows.width, rows.colours.length];
    const colorscale = rows.colours.flatMap((colour, i) => [[i / n, colour], [(i + 1) / n, colour]]);
    return {
      ...(n ? { type: "heatmap", colorscale, zmin: -0.5, zmax: n - 0.5, showscale: false, hoverongaps: false } : trace),
      z,
      x0: from + dx / 2,
      dx,
      text: z.map((row) => row.map(words)),
      customdata: undefined,
      hovertemplate: `rank %{y} at %{x:.4~r} ${view.clock?.unit ?? ""}<br>%{text}<extra></extra>`,
    };
  };

  const onlyPicked = async (view, trace, layout) => {
    const ranks = picked.ranks;
    const rowsOf = (key) => (Array.isArray(trace[key]) ? [[key, ranks.map((r) => trace[key][r] ?? [])]] : []);
    const own = view.by_rank
      ? await unbinned(view, trace, ranks)
      : { ...trace, ...Object.fromEntries(["z", "text", "hovertext", "customdata"].flatMap(rowsOf)) };
    const [top, bottom] = [-0.5, ranks.length - 0.5];
    layout.yaxis = { title: layout.yaxis.title, type: "category", range: [bottom, top], showgrid: false };
    layout.annotations = [];
    layout.shapes = layout.shapes?.filter((it) => it.layer === "below").map((it) => ({ ...it, y0: top, y1: bottom }));
    const key = (view.by_rank?.colours ?? []).map((color, i) => ({ type: "bar", name: plain(view.by_rank.names[i]), x: [null], marker: { color } }));
    return [{ ...own, y: ranks.map(String), ygap: Number(ranks.length <= 32) }, ...key];
  };

  class Figure {
    constructor(box) {
      this.box = box;
      this.plot = box.querySelector(".plot");
      this.views = DATA.plots[box.dataset.plot];
      this.zooms = new Map();
      this.cursor = [0.5, 0.5];
      this.queue = Promise.resolve();
      this.heightPx = this.plot.style.height;
      showTabs(box.querySelector(".views"), this.views.map((view) => view.label), (i) => this.show(i));
      box.querySelector(".unzoom").addEventListener("click", () => {
        this.unzoom();
        this.plot.focus();
      });
      this.plot.addEventListener("keydown", (event) => this.onKey(event));
      this.plot.addEventListener("blur", () => Plotly.Fx.unhover(this.plot));
      picked.followers.push(() => {
        this.zooms.delete("yaxis rank");
        return this.view?.layout.yaxis?.title?.text === "rank" && this.draw();
      });
    }

    show(i) {
      [this.view, this.variant] = [this.views[i], 0];
      showTabs(this.box.querySelector(".variants"), this.view.variants.map(([label]) => label), (i) => {
        this.variant = i;
        return this.draw();
      });
      return this.draw();
    }

    // A zoom holds for every view whose axis means the same.
    zoomKey(name) {
      const title = this.view.layout[name]?.title?.text ?? "";
      return `${name} ${title}${name === "yaxis" && !title.endsWith("rank") ? this.view.label : ""}`;
    }

    zoomOf(name) {
      const clock = name === "xaxis" && this.view.clock;
      return clock ? zoomedSec?.map((sec) => sec / clock.unit_sec) : this.zooms.get(this.zoomKey(name));
    }

    // `ranges` has a range, or null for none, by the name of each axis that changes.
    zoom(ranges) {
      for (const [name, range] of Object.entries(ranges)) {
        if (name === "xaxis" && this.view.clock) zoomedSec = range?.map((at) => at * this.view.clock.unit_sec);
        else this.zooms.set(this.zoomKey(name), range);
      }
      const together = this.view.clock && "xaxis" in ranges ? figures.filter((it) => it.view?.clock) : [this];
      drawing(Promise.all(together.map((figure) => figure.draw())));
    }

    unzoom() {
      this.zoom({ xaxis: null, yaxis: null });
    }

    onKey(event) {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (["Escape", "0"].includes(event.key)) return this.unzoom();
      if (event.shiftKey && event.key in STEPS) return this.moveCursor(event);
      if (!(event.key in KEYS)) return;
      event.preventDefault();
      const [[scale, shift], [from, to]] = [KEYS[event.key], this.zoomOf("xaxis") ?? this.plot.layout.xaxis.range];
      const [middle, half] = [(from + to) / 2 + shift * (to - from), (scale * (to - from)) / 2];
      this.zoom({ xaxis: [middle - half, middle + half] });
    }

    // What hovering shows, at a point that the keyboard moves.
    moveCursor(event) {
      event.preventDefault();
      this.cursor = this.cursor.map((at, i) => Math.min(Math.max(at + STEPS[event.key][i], 0.005), 0.995));
      const area = this.plot.querySelector(".nsewdrag").getBoundingClientRect();
      Plotly.Fx.hover(this.plot, { xpx: this.cursor[0] * area.width, ypx: this.cursor[1] * area.height }, "xy");
    }

    onDrag(changes) {
      const moved = ["xaxis", "yaxis"].filter((name) => Object.keys(changes).some((key) => key.startsWith(`${name}.range`)));
      if (moved.length) this.zoom(Object.fromEntries(moved.map((name) => [name, [...this.plot.layout[name].range]])));
    }

    // One at a time, so that the latest wish is the last to be drawn.
    draw() {
      return (this.queue = this.queue.then(() => this.drawNow()));
    }

    async drawNow() {
      const { view, plot } = this;
      const change = view.variants[this.variant]?.[1];
      const [first, ...rest] = await unpack(view.data);
      let data = [{ ...first, ...(await unpack(change)) }, ...rest];
      // A wide plot over time ends where the timeline does, so that one can be read against the other.
      const isAligned = view.clock && plot.clientWidth > 800;
      // Plotly draws twice where it has to widen a margin, and writes into the layout it is given.
      const margin = { t: view.layout.showlegend ? 42 : 10, r: first.colorbar || isAligned ? 96 : 12, b: 52, l: 64 };
      const layout = { ...structuredClone(view.layout), margin, template };
      const isMap = first.type === "heatmap";
      const hasRows = view.by_rank || (Array.isArray(data[0].z) && data[0].z.length === DATA.hosts.length);
      const isPicked = picked.ranks.length > 0 && layout.yaxis?.title?.text === "rank" && Boolean(hasRows);
      if (isPicked) data = await onlyPicked(view, data[0], layout);
      if (isMap) layout.plot_bgcolor = "#f5f7f9"; // on a dark page too: the darker a cell, the more it holds
      const zoomed = ["xaxis", "yaxis"].filter((name) => this.zoomOf(name));
      for (const name of zoomed) layout[name] = { ...layout[name], range: [...this.zoomOf(name)], autorange: false };

      plot.style.height = isPicked ? `${60 + margin.t + Math.max(120, Math.min(24 * picked.ranks.length, 384))}px` : this.heightPx;
      this.box.querySelector(".unzoom").classList.toggle("idle", !zoomed.length);
      this.box.querySelector(".variants").hidden = isPicked;
      this.box.querySelector("figcaption").textContent = isPicked ? `Showing ${picked.words}.` : view.note;
      const isNew = !plot.on;
      if (!isNew && plot.layout.height !== plot.clientHeight) Object.assign(layout, { height: plot.clientHeight, autosize: true });
      await Plotly.react(plot, data, layout, DATA.config);
      if (isNew) plot.on("plotly_relayout", (changes) => this.onDrag(changes));
      if (isNew) plot.on("plotly_doubleclick", () => this.unzoom());
      if (isNew) plot.on("plotly_afterplot", () => this.letScale());
      this.letScale();
    }

    // Printing does not wait for a plot to be drawn again, so page.css scales it to the paper.
    letScale() {
      for (const svg of this.plot.querySelectorAll(".main-svg")) {
        const [width, height] = ["width", "height"].map((name) => svg.getAttribute(name));
        svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
        this.plot.style.setProperty("--shape", `${width} / ${height}`);
      }
    }
  }

  const drawAll = async () => {
    document.head.append(element("script", { textContent: await unzip(DATA.plotly).text() }));
    for (const box of document.querySelectorAll("figure")) figures.push(new Figure(box));
    for (const figure of figures) await figure.show(0);
  };
  drawing(drawAll());
}
