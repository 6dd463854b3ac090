// What the other scripts share: the data, a few helpers, and the rank picker.
"use strict";
const DATA = JSON.parse(document.getElementById("data").textContent);

const unzip = (base64) => {
  const bytes = Uint8Array.fromBase64?.(base64) ?? Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
};
// The inverse of `compact` in packing.py.
const unpack = async (value) => (value?.zipped ? (value.read ??= unzip(value.zipped).json()) : value);

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const plural = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

// The body has data-drawn once nothing is left to draw.
let unfinished = 0;
const drawing = async (work) => {
  unfinished += 1;
  delete document.body.dataset.drawn;
  await work;
  if (--unfinished === 0) document.body.dataset.drawn = "true";
};
drawing(new Promise((done) => addEventListener("DOMContentLoaded", done)));

// Buttons of which one is pressed, at first the one at `pressed`.
const showTabs = (bar, labels, choose, pressed = 0) => {
  const buttons = labels.map((label, i) => {
    const button = element("button", { textContent: label });
    button.setAttribute("aria-pressed", i === pressed);
    button.addEventListener("click", () => {
      for (const other of buttons) other.setAttribute("aria-pressed", other === button);
      drawing(choose(i));
    });
    return button;
  });
  bar.replaceChildren(...(buttons.length > 1 ? buttons : []));
};

// The ranks that the reader picked, in order; none if all are shown. `followers` redraw.
const picked = { ranks: [], words: "", followers: [] };
{
  const MOST_PICKED = 512;
  const [nav, form] = [document.querySelector("nav"), document.getElementById("picker")];
  const all = DATA.hosts.map((_, rank) => rank);

  const ranksOf = (word) => {
    const [, first, last = first] = word.match(/^(\d+)(?:-(\d+))?$/) ?? [];
    const isOn = (host) => [host, host?.split(".")[0]].includes(word);
    const found = first ? all.slice(Number(first), Number(last) + 1) : all.filter((r) => isOn(DATA.hosts[r]));
    if (!found.length) throw new Error(`No rank or host "${word}". Ranks go from 0 to ${all.length - 1}.`);
    return found;
  };

  const pick = (text) => {
    const words = DATA.hosts.includes(text) ? [text] : text.split(/[\s,]+/).filter((word) => !/^(ranks?)?$/.test(word));
    let ranks;
    try {
      ranks = [...new Set(words.flatMap(ranksOf))].sort((a, b) => a - b);
      if (ranks.length > MOST_PICKED) throw new Error(`Pick at most ${MOST_PICKED} ranks.`);
    } catch (error) {
      form.elements.said.value = error.message;
      return form.elements.ranks.setAttribute("aria-invalid", true);
    }
    form.elements.ranks.removeAttribute("aria-invalid");
    const hosts = [...new Set(ranks.map((rank) => DATA.hosts[rank]))];
    const where = hosts.length > 1 ? plural(hosts.length, "host") : hosts[0];
    picked.words = ranks.length === 1 ? `rank ${ranks[0]}` : plural(ranks.length, "rank");
    picked.words += where ? ` on ${where}` : ", which never reported";
    form.elements.said.value = ranks.length ? `Showing ${picked.words}` : "";
    form.elements.all.hidden = !ranks.length;
    if (String(ranks) === String(picked.ranks)) return;
    picked.ranks = ranks;
    drawing(Promise.all(picked.followers.map((follow) => follow())));
  };

  if (form) {
    const set = (text) => pick((form.elements.ranks.value = text.trim()));
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      set(form.elements.ranks.value);
    });
    form.elements.ranks.addEventListener("change", () => set(form.elements.ranks.value));
    form.elements.all.addEventListener("click", () => {
      set("");
      form.elements.ranks.focus();
    });
    for (const button of document.querySelectorAll("[data-pick]")) {
      button.addEventListener("click", () => set(button.dataset.pick));
    }
    const hosts = [...new Set(DATA.hosts)].filter(Boolean);
    form.querySelector("datalist").append(...hosts.map((value) => element("option", { value })));
  }
  // A link must not leave its target under the bar, whose height depends on the window.
  const root = document.documentElement.style;
  new ResizeObserver(([bar]) => (root.scrollPaddingTop = `${bar.contentRect.height + 12}px`)).observe(nav);
}
