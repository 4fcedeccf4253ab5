// Components shared by the report and the console. This is a classic script, since modules do not load from a
// file. A tone is "good", "warn", "bad", "info" or nothing.
"use strict";

const ui = {
  /** An element, as in el("a.button.small", {href, onclick}, "text", child). Strings only ever become text. */
  el(selector, ...rest) {
    const [tag, ...classes] = selector.split(".");
    const node = document.createElement(tag || "div");
    node.classList.add(...classes.filter(Boolean));
    const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
    for (const [name, value] of Object.entries(attributes)) {
      if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
      else if (name === "style") Object.assign(node.style, value);
      else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
    }
    return ui.fill(node, rest);
  },

  /** Replace a node's children. Lists are flattened, and null, false and "" are left out. */
  fill(node, ...children) {
    node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
    return node;
  },

  /** A share as text. Only none is 0%, and only all is 100%. */
  percent(share) {
    if (share > 0 && share < 0.005) return "<1%";
    return share < 1 && share >= 0.995 ? ">99%" : `${Math.round(100 * share)}%`;
  },

  /** Such as "84–98%". */
  range: ([low, high]) => `${Math.round(100 * low)}–${Math.round(100 * high)}%`,

  /** `aside` goes to the right of the title. */
  card: ({ title, aside }, ...children) =>
    ui.el(
      "section.card",
      title && ui.el(".row", ui.el("h2", title), aside && ui.el(".row.push", aside)),
      children,
    ),

  /** One figure. Put several in a ".tiles". */
  tile: ({ label, value, note, tone }, ...children) =>
    ui.el(
      `.tile.${tone ?? ""}`,
      ui.el(".small.muted", label),
      ui.el(".value", value),
      children,
      note && ui.el(".small.muted", note),
    ),

  chip: (text, tone, title) => ui.el(`span.chip.${tone ?? ""}`, { title }, text),

  /** A chip for each quality flag, from {name: evidence}. */
  flagChips: (flags) => Object.entries(flags).map(([name, evidence]) => ui.chip(name, "warn", evidence)),

  notice: (tone, ...children) => ui.el(`.notice.${tone ?? ""}`, children),

  /** A rate and its interval, on a track from 0 to 1. */
  intervalBar(rate, [low, high]) {
    const label = `${ui.percent(rate)}, 95% interval ${ui.range([low, high])}`;
    return ui.el(
      ".interval",
      { role: "img", title: label, "aria-label": label },
      ui.el(".span", { style: { left: `${100 * low}%`, width: `${100 * (high - low)}%` } }),
      ui.el(".point", { style: { left: `${100 * rate}%` } }),
    );
  },

  /** Each column is {title, cell(row), number?}. With `onPick(row)`, whole rows can be clicked. */
  table(columns, rows, onPick) {
    const kind = (column) => (column.number ? ".number" : "");
    const pick = (row) => (event) => event.target.closest("a, button, label") || onPick(row);
    const line = (row) =>
      ui.el(
        onPick ? "tr.link" : "tr",
        onPick ? { onclick: pick(row) } : {},
        columns.map((column) => ui.el(`td${kind(column)}`, [column.cell(row)])),
      );
    const head = ui.el(
      "tr",
      columns.map((column) => ui.el(`th${kind(column)}`, column.title)),
    );
    return ui.el(".scroll", ui.el("table", ui.el("thead", head), ui.el("tbody", rows.map(line))));
  },

  /** A drop-down of [value, text] pairs. */
  select: (label, options, chosen, onPick) =>
    ui.el(
      "select",
      { "aria-label": label, title: label, onchange: (event) => onPick(event.target.value) },
      options.map(([value, text]) =>
        ui.el("option", { value: `${value}`, selected: `${value}` === `${chosen}` }, text),
      ),
    ),

  /** Run a script. From a file, this is the only way in which a page can load data. */
  loadScript: (src) =>
    new Promise((onload, reject) => {
      const onerror = () => reject(new Error(`Cannot load ${src}.`));
      document.head.append(ui.el("script", { src, onload, onerror }));
    }),
};
