// Flame graphs. Plotly's icicle gives a box one colour, and these split it into work and waiting.
"use strict";
{
  const ROW_PX = 22;
  const NARROWEST = 0.002; // of the graph's width
  const NARROWEST_NAMED = 0.025;

  // As format_seconds in text.py words them.
  const seconds = (sec) => {
    const three = (value) => value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0);
    const two = (n) => String(n).padStart(2, "0");
    if (sec < 1e-9) return "0 s";
    for (const [scale, unit] of [[1e-9, "ns"], [1e-6, "us"], [1e-3, "ms"]]) {
      if (sec < 999.5 * scale) return `${three(sec / scale)} ${unit}`;
    }
    if (sec < 59.95) return `${three(sec)} s`;
    const minutes = Math.floor(Math.round(sec) / 60);
    return minutes < 60 ? `${minutes}m${two(Math.round(sec) % 60)}s` : `${Math.floor(minutes / 60)}h${two(minutes % 60)}m`;
  };
  const signed = (sec) => `${sec < 0 ? "-" : "+"}${seconds(Math.abs(sec))}`;
  const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.0095 ? 2 : 0)}%`;

  const tip = document.body.appendChild(element("div", { id: "tip", hidden: true }));
  const showTip = (text, x, y) => {
    Object.assign(tip, { textContent: text, hidden: false });
    tip.style.left = "0";
    const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
    const fits = y + 16 + tip.offsetHeight < innerHeight;
    tip.style.left = `${Math.max(Math.min(x + 12, room), 0)}px`;
    tip.style.top = `${fits ? y + 16 : y - tip.offsetHeight - 8}px`;
  };

  // A side is one graph of a pair: {label, time, wait}, with an entry for each frame.
  // The tree's boxes have these for each side, in `time` and `wait`.
  const asTree = (frames, sides, isInverted) => {
    const make = (frame, parent) => ({ frame, parent, children: new Map(), time: sides.map(() => 0), wait: sides.map(() => 0) });
    const child = (parent, frame) => {
      const key = `${frame.name}\n${frame.place}`;
      return parent.children.get(key) ?? parent.children.set(key, make(frame, parent)).get(key);
    };
    const add = (box, from, i) => from.forEach((side, s) => ["time", "wait"].forEach((k) => (box[k][s] += side[k][i])));
    const root = make(frames[0], null);
    if (!isInverted) {
      const boxes = [];
      frames.forEach((frame, i) => add((boxes[i] = i ? child(boxes[frame.parent], frame) : root), sides, i));
      return root;
    }
    const less = (totals) => {
      const own = [...totals];
      frames.forEach((frame, i) => i && (own[frame.parent] -= totals[i]));
      return own.map((sec) => Math.max(sec, 0));
    };
    const own = sides.map((side) => ({ time: less(side.time), wait: less(side.wait) }));
    for (let i = 1; i < frames.length; i++) {
      if (!own.some((side) => side.time[i] > 1e-5 * frames[i].time_sec)) continue;
      add(root, own, i);
      for (let at = i, box = root; at > 0; at = frames[at].parent) add((box = child(box, frames[at])), own, i);
    }
    return root;
  };

  class Flame {
    constructor(box, about, frames) {
      Object.assign(this, { box, about, frames, isInverted: false, path: [] });
      this.isChange = frames[0].before_sec !== null;
      this.isSplit = frames[0].wait_sec !== null;
      this.search = box.querySelector("input");
      this.search.addEventListener("input", () => this.draw());
      showTabs(box.querySelector(".tabs"), ["Callees", "Callers"], (i) => {
        Object.assign(this, { isInverted: i === 1, path: [] });
        return this.build();
      });
      const graphs = box.querySelector(".graphs");
      graphs.addEventListener("pointerleave", () => (tip.hidden = true));
      graphs.addEventListener("focusout", () => (tip.hidden = true));
      if (about.by_rank) picked.followers.push(() => this.build());
    }

    async sidesToDraw() {
      const { frames, about } = this;
      const column = (key) => frames.map((frame) => frame[key] ?? 0);
      const all = { label: "", time: column("time_sec"), wait: column("wait_sec"), isAll: true };
      if (this.isChange) return [{ ...all, label: "A", time: column("before_sec") }, { ...all, label: "B" }];
      if (!picked.ranks.length || !about.by_rank) return [all];
      const [rows, ranks] = [await unpack(about.by_rank), new Set(picked.ranks)];
      const meanOf = (label, isOwn, nRanks) => {
        const side = { label, time: frames.map(() => 0), wait: frames.map(() => 0) };
        for (const [key, own] of [["time", rows.time_sec], ["wait", rows.wait_sec]]) {
          rows.rank.forEach((rank, i) => ranks.has(rank) === isOwn && (side[key][rows.frame[i]] += own[i] / nRanks));
          for (let i = frames.length - 1; i > 0; i--) side[key][frames[i].parent] += side[key][i];
        }
        return side;
      };
      const nPicked = picked.ranks.filter((rank) => DATA.hosts[rank]).length || 1;
      const [own, nOthers] = [meanOf(picked.words, true, nPicked), about.n_ranks - nPicked];
      if (nOthers > 0 && !about.least_share) return [own, meanOf(`the other ${plural(nOthers, "rank")}`, false, nOthers)];
      if (about.least_share) own.label += `; boxes under ${percent(about.least_share)} count in their callers`;
      return [own, { ...all, label: `all ${plural(about.n_ranks, "rank")}` }];
    }

    async build() {
      this.sides = await this.sidesToDraw();
      this.root = asTree(this.frames, this.sides, this.isInverted);
      this.box.querySelector(".how").textContent = this.isInverted
        ? "The first row is where the time was spent. Below each box is what called it."
        : "Callers are above what they call.";
      this.draw();
    }

    words(box, s) {
      const [{ frame }, time, wait] = [box, box.time[s], box.wait[s]];
      const share = `${percent(time / this.root.time[s])} of ${this.root.frame.name}`;
      if (this.isChange) {
        const [a, b] = box.time;
        const relative = !a ? "new" : !b ? "gone" : `${b < a ? "-" : "+"}${percent(Math.abs(b / a - 1))}`;
        return [`A ${seconds(a)}, B ${seconds(b)} a rank`, `${signed(b - a)}, ${relative}`];
      }
      const isWhole = this.sides[s].isAll && !this.isInverted;
      const scale = isWhole && frame.n_ranks ? this.about.n_ranks / frame.n_ranks : 1;
      const lines = [`${seconds(time * scale)} a rank, ${share}`];
      if (scale > 1) lines[0] = `${seconds(time * scale)} a rank, on the ${plural(frame.n_ranks, "rank")} that entered it`;
      lines.push(this.isSplit ? `work ${seconds((time - wait) * scale)}, wait ${seconds(wait * scale)}` : "waiting not observed");
      if (scale > 1) lines.push(`Its width is the mean over all ranks: ${seconds(time)}, ${share}`);
      if (isWhole) lines.push(...frame.lines.map(([line, sec]) => `line ${line}: ${seconds(sec)}`));
      return lines;
    }

    label(box, s) {
      const { name, place, lines, n_ranks } = box.frame;
      if (this.isChange) return `${name} ${signed(box.time[1] - box.time[0])}`;
      if (!this.sides[s].isAll || this.isInverted) return name;
      if (n_ranks) return `${name} [${n_ranks}]`;
      return lines.length ? `${name} (${place.split("/").at(-1)}:${lines[0][0]})` : name;
    }

    matches(box) {
      return Boolean(this.text) && box !== this.root && `${box.frame.name}\n${box.frame.place}`.toLowerCase().includes(this.text);
    }

    draw() {
      this.text = this.search.value.trim().toLowerCase();
      const chain = [this.root];
      for (const key of this.path) if (chain.at(-1).children.has(key)) chain.push(chain.at(-1).children.get(key));
      const graphs = this.sides.map((side, s) => {
        const holder = element("div");
        if (side.label) holder.append(element("h4", { textContent: `${side.label}: ${seconds(chain.at(-1).time[s])}` }));
        holder.append(this.graph(chain, s));
        return holder;
      });
      this.box.querySelector(".graphs").replaceChildren(...graphs);
      // A match below another is already in that one's time.
      const found = (box, s) => (this.matches(box) ? box.time[s] : [...box.children.values()].reduce((sum, it) => sum + found(it, s), 0));
      const said = (_, s) => `${seconds(found(this.root, s))}, ${percent(found(this.root, s) / (this.root.time[s] || 1))}`;
      this.box.querySelector("output").value = this.text ? `Matches: ${this.sides.map(said).join(" against ")}` : "";
      tip.hidden = true;
    }

    zoom(box, s) {
      this.path = [];
      for (let at = box; at.parent; at = at.parent) this.path.unshift(`${at.frame.name}\n${at.frame.place}`);
      this.draw();
      this.box.querySelectorAll(".flame")[s].querySelector("[tabindex='0']")?.focus({ preventScroll: true });
    }

    graph(chain, s) {
      const [graph, buttons, focus] = [element("div", { className: "flame" }), new Map(), chain.at(-1)];
      graph.classList.toggle("unsplit", !this.isSplit);
      const waiting = (box) => Math.min(box.wait[s] / box.time[s], 1) || 0;
      let deepest = 0;

      const add = (box, depth, left, width) => {
        const button = element("button", { textContent: width >= NARROWEST_NAMED ? this.label(box, s) : "" });
        const text = () => [box.frame.name, box.frame.place, ...this.words(box, s)].filter(Boolean).join("\n");
        button.tabIndex = box === focus ? 0 : -1;
        button.setAttribute("aria-label", `${box.frame.name}: ${seconds(box.time[s])}`);
        button.classList.toggle("match", this.matches(box));
        button.style.cssText = `top:${depth * ROW_PX}px;left:${100 * left}%;width:${100 * width}%`;
        button.style.setProperty("--work-share", `${100 * (1 - waiting(box))}%`);
        if (this.isChange) {
          const change = (box.time[1] - box.time[0]) / Math.max(...box.time);
          const share = 100 * Math.min(2 * Math.abs(change), 1);
          button.style.background = `color-mix(in srgb, var(${change > 0 ? "--more" : "--less"}) ${share}%, var(--same))`;
        }
        button.addEventListener("click", () => this.zoom(box, s));
        button.addEventListener("pointermove", (event) => showTip(text(), event.clientX, event.clientY));
        button.addEventListener("focus", () => {
          const { left, bottom } = button.getBoundingClientRect();
          if (button.matches(":focus-visible")) showTip(text(), left, bottom - 12);
        });
        button.addEventListener("keydown", (event) => move(box, event));
        buttons.set(box, Object.assign(button, { depth, left }));
        deepest = Math.max(deepest, depth);
        return button;
      };

      const move = (box, event) => {
        if (event.key === "Escape") return this.zoom(this.root, s);
        const row = [...buttons.values()].filter((it) => it.depth === buttons.get(box).depth).sort((a, b) => a.left - b.left);
        const at = row.indexOf(buttons.get(box));
        const below = [...buttons].find(([other]) => other.parent === box)?.[1];
        const next = { ArrowUp: buttons.get(box.parent), ArrowDown: below, ArrowLeft: row[at - 1], ArrowRight: row[at + 1] };
        if (event.key in next) event.preventDefault();
        next[event.key]?.focus();
      };

      // Children that mostly wait go to the right, under the waiting part of their parent.
      const addTree = (box, depth, left, width) => {
        add(box, depth, left, width);
        const children = [...box.children.values()].sort((a, b) => Math.max(...b.time) - Math.max(...a.time));
        const inChildren = children.reduce((sum, child) => sum + child.time[s], 0);
        const scale = width / Math.max(box.time[s], inChildren); // threads can outlast a parent
        let [from, to] = [left, left + width];
        for (const child of children) {
          const own = child.time[s] * scale;
          if (own >= NARROWEST) addTree(child, depth + 1, waiting(child) > 0.5 ? (to -= own) : (from += own) - own, own);
        }
      };

      chain.slice(0, -1).forEach((box, depth) => add(box, depth, 0, 1).classList.add("above"));
      // A pair has one scale.
      if (focus.time[s] > 0) addTree(focus, chain.length - 1, 0, focus.time[s] / Math.max(...focus.time));
      graph.classList.toggle("searched", Boolean(this.text));
      graph.style.height = `${(deepest + 1) * ROW_PX}px`;
      graph.append(...buttons.values());
      return graph;
    }
  }

  const start = async ([name, about]) => new Flame(document.getElementById(name), about, await unpack(about.frames)).build();
  drawing(Promise.all(Object.entries(DATA.flames).map(start)));
}
