// Sorting, filtering and unfolding tables. In a tree, siblings are sorted and keep their children.
"use strict";
{
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  const depthOf = (row) => Number(row?.dataset.depth ?? 0);

  const asForest = (rows) => {
    const path = [{ children: [] }];
    for (const row of rows) {
      const node = { row, children: [] };
      path.length = Math.min(path.length, depthOf(row) + 1);
      path.at(-1).children.push(node);
      path.push(node);
    }
    return path[0].children;
  };
  const flatten = (nodes) => nodes.flatMap((node) => [node.row, ...flatten(node.children)]);

  class Table {
    constructor(box) {
      this.box = box;
      this.table = box.querySelector("table");
      this.body = this.table.tBodies[0];
      this.isTree = this.table.classList.contains("tree");
      this.filter = box.querySelector("input");
      this.nUnfolded = this.body.querySelectorAll("tr:not(.folded)").length;
      this.packed = JSON.parse(box.querySelector("script")?.textContent ?? "{}");
      this.ready = unpack(this.packed.all_rows).then((rows) => (this.allRows = rows));
      drawing(this.ready);
      addEventListener("beforeprint", () => this.fill());
      const filled = (act) => drawing(this.ready.then(() => this.fill()).then(act));
      const on = (selector, act) =>
        box.querySelectorAll(selector).forEach((it) => it.addEventListener("click", () => filled(() => act(it))));
      on("th button", (button) => this.sortBy(button.parentElement));
      on(".more", (button) => this.showMore(button));
      on(".expand", () => this.fold(() => false));
      on(".collapse", () => this.fold((row) => depthOf(row) > 0));
      this.filter?.addEventListener("input", () => filled(() => this.select()));
      if (box.dataset.owner) picked.followers.push(() => this.followPicker());
      if (this.isTree) this.addToggles();
    }

    // A long table starts with only the rows that show, so that the page opens sooner.
    fill() {
      if (this.allRows) this.body.innerHTML = this.allRows.join("");
      this.allRows = null;
    }

    sortBy(header) {
      const before = header.getAttribute("aria-sort");
      const ascending = before ? before === "descending" : header.classList.contains("name");
      for (const other of this.table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
      header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
      this.sort();
    }

    sort() {
      const header = this.table.querySelector("[aria-sort]");
      if (!header) return;
      const sign = header.getAttribute("aria-sort") === "ascending" ? 1 : -1;
      const compare = (one, other) => {
        const [a, b] = [one, other].map((node) => node.row.cells[header.cellIndex]);
        if (header.classList.contains("name")) return sign * byName(a.textContent, b.textContent);
        // What was not observed goes last, either way.
        const missing = (a.dataset.v === undefined) - (b.dataset.v === undefined);
        return missing || sign * (a.dataset.v - b.dataset.v) || 0;
      };
      const sorted = (nodes) => nodes.sort(compare).map((n) => ({ ...n, children: sorted(n.children) }));
      this.body.append(...flatten(sorted(asForest(this.body.rows))));
      if (this.isTree) return;
      const own = this.body.querySelectorAll("tr:not(.spare)");
      own.forEach((row, i) => row.classList.toggle("folded", i >= this.nUnfolded));
    }

    showMore(button) {
      const isOpen = this.box.classList.toggle("open");
      button.dataset.offer ??= button.textContent;
      button.textContent = isOpen ? "Show fewer" : button.dataset.offer;
      button.setAttribute("aria-expanded", isOpen);
      if (!isOpen) this.box.scrollIntoView({ block: "nearest" });
    }

    // A button before each name that has children. It opens those that are folded, or folds all.
    addToggles() {
      const visit = (node) => {
        node.children.forEach(visit);
        if (!node.children.length) return;
        const button = element("button", { className: "toggle" });
        button.setAttribute("aria-label", `What ${node.row.cells[0].textContent} calls`);
        button.addEventListener("click", () => {
          const closes = button.getAttribute("aria-expanded") === "true";
          const rows = closes ? flatten(node.children) : node.children.map((child) => child.row);
          for (const row of rows) row.classList.toggle("folded", closes);
          this.toggles.forEach((mark) => mark());
        });
        const isOpen = () => node.children.every((child) => !child.row.classList.contains("folded"));
        this.toggles.push(() => button.setAttribute("aria-expanded", isOpen()));
        node.row.cells[0].prepend(button);
      };
      this.toggles = [];
      asForest(this.body.rows).forEach(visit);
      this.toggles.forEach((mark) => mark());
    }

    fold(isFolded) {
      for (const row of this.body.rows) row.classList.toggle("folded", isFolded(row));
      this.toggles.forEach((mark) => mark());
    }

    async followPicker() {
      const [spare] = await Promise.all([unpack(this.packed.spare), this.ready]);
      this.fill();
      const byHost = this.box.dataset.owner === "host";
      const owners = new Set(picked.ranks.map((rank) => String(byHost ? DATA.hosts[rank] : rank)));
      this.owners = owners.size ? owners : null;
      this.body.querySelectorAll(".spare").forEach((row) => row.remove());
      const [names, ...columns] = spare;
      const asRow = (owner, i) => {
        // This HTML was written and escaped with the rest of the page.
        const row = element("tr", { className: "spare", innerHTML: columns.map((cells) => cells[i]).join("") });
        row.dataset.owner = owner;
        return row;
      };
      const rows = names.flatMap((owner, i) => (owners.has(owner) ? [asRow(owner, i)] : []));
      this.body.append(...rows);
      this.sort();
      this.select();
    }

    // Rows that pass the filter and the picker. In a tree, those above them stay too.
    select() {
      const text = this.filter?.value.trim().toLowerCase() ?? "";
      const names = (row) => [...row.querySelectorAll(".name")].map((cell) => cell.textContent).join(" ");
      let count = 0;
      const visit = ({ row, children }) => {
        const passes = (this.owners?.has(row.dataset.owner) ?? true) && names(row).toLowerCase().includes(text);
        count += passes;
        row.hidden = !children.map(visit).includes(true) && !passes;
        return !row.hidden;
      };
      asForest(this.body.rows).forEach(visit);
      const isNarrowed = this.box.classList.toggle("narrowed", Boolean(text || this.owners));
      const whose = this.owners ? ` of ${picked.words}` : "";
      const words = `${plural(count, "row")}${whose}${text ? ` with "${text}"` : ""}`;
      this.box.querySelector("output").value = isNarrowed ? words : "";
    }
  }

  for (const box of document.querySelectorAll(".table")) new Table(box);
}
