// The report's frame. All its state is in the address, as in #view=episodes&run=baseline&outcome=failure, so that
// links, reloading and the back button work. A view is a function from that state to elements.
"use strict";

const { el } = ui;
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const RUN_KEYS = ["run", "a", "b"];

/** An episode goes by its number, and an attempt that has none by its kind, as in "fault-0". */
function rowNames({ rows }) {
  const counts = {};
  return rows.map(({ number, outcome }) => `${number ?? `${outcome}-${(counts[outcome] = (counts[outcome] ?? -1) + 1)}`}`);
}

const report = {
  content: null,
  traces: {},
  views: {},
  /** Aborted when the view changes. */
  visit: new AbortController(),

  /** The tick that the address asks an episode to open at. */
  tick: 0,

  /** A view knows runs and episodes by position. The address has their names, which stay when more are added. */
  href(state) {
    const { runs } = report.content;
    const named = { ...state };
    for (const key of RUN_KEYS) named[key] = runs[state[key]]?.name;
    if (state.row != null) named.row = rowNames(runs[state.run ?? 0])[state.row] ?? state.row;
    return `#${new URLSearchParams(Object.entries(named).filter(([, value]) => value || value === 0))}`;
  },
  go: (state) => location.assign(report.href(state)),
  link: (text, state, selector = "a") => el(selector, { href: report.href(state) }, text),

  /** Rewrite the address without adding to the history. Safari allows that about three times a second. */
  remember(state) {
    const { signal } = report.visit;
    clearTimeout(report.remembering);
    const write = () => {
      if (signal.aborted) return;
      report.rememberedAt = performance.now();
      history.replaceState(null, "", report.href(state));
    };
    report.remembering = setTimeout(write, (report.rememberedAt ?? -Infinity) + 350 - performance.now());
  },

  /** The number of the run with this name, or -1. A name gains a folder once runs from elsewhere join it. */
  runNumber(name) {
    const names = report.content.runs.map((run) => run.name);
    const alike = names.filter((other) => other.endsWith(`/${name}`) || name.endsWith(`/${other}`));
    if (names.includes(name) || alike.length === 1) return names.indexOf(names.includes(name) ? name : alike[0]);
    return /^\d+$/.test(name) && +name < names.length ? +name : -1; // Older addresses have positions.
  },

  runPicker: (label, chosen, onPick) =>
    ui.select(
      label,
      report.content.runs.map((run, number) => [number, run.name]),
      chosen,
      onPick,
    ),

  /** The plot library is large, so it waits until a view needs it. */
  needPlots: () => (report.plots ??= ui.loadScript("plotly.min.js")),

  /** Call `draw` once the view is in the page and plots can be drawn, unless the view has changed by then. */
  whenDrawable(draw) {
    const { signal } = report.visit;
    report.needPlots().then(() => signal.aborted || draw(), report.fail);
  },

  fail(error) {
    ui.fill(
      document.querySelector("main"),
      ui.notice("bad", `${error.message} Run policyloop report again.`),
    );
    throw error;
  },

  async show() {
    report.visit.abort();
    const { signal } = (report.visit = new AbortController());
    if (!report.content) report.fail(new Error("This report was not written to its end."));
    const { tick, ...state } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
    if (!Object.hasOwn(report.views, state.view)) state.view = "summary";
    const missing = RUN_KEYS.map((key) => state[key]).find((name) => name && report.runNumber(name) < 0);
    for (const key of RUN_KEYS) state[key] = state[key] && !missing ? report.runNumber(state[key]) : null;
    state.run ??= 0;
    const row = rowNames(report.content.runs[state.run]).indexOf(state.row);
    if (row >= 0) state.row = row;
    report.tick = parseInt(tick) || 0;
    report.showFrame(state);
    const nodes = missing
      ? ui.notice("warn", `This report has no run named “${missing}”.`)
      : await Promise.resolve(report.views[state.view](state, signal)).catch(report.fail);
    if (signal.aborted) return;
    const focus = document.activeElement.getAttribute("aria-label");
    ui.fill(document.querySelector("main"), nodes);
    if (focus) document.querySelector(`main [aria-label="${CSS.escape(focus)}"]`)?.focus();
    if (state.view !== report.shown) scrollTo(0, 0);
    report.shown = state.view;
  },

  showFrame({ view, run }) {
    const { title, written, runs } = report.content;
    const current = { episode: "episodes", pair: "compare" }[view] ?? view;
    const tab = (text, name) =>
      el("a", { href: report.href({ view: name, run }), "aria-current": name === current && "page" }, text);
    document.title = `${title} · policyloop report`;
    ui.fill(
      document.querySelector("header"),
      self === top && el("span.brand", "policyloop"), // In a frame, the console has said so.
      el(
        "nav.tabs",
        tab("Summary", "summary"),
        tab("Episodes", "episodes"),
        runs.length > 1 && tab("Compare", "compare"),
      ),
      el("span.push.title", { title }, title),
      el("span.muted.small", `written ${written}`),
    );
  },
};

addEventListener("DOMContentLoaded", report.show);
// A button that kept the focus after a click would take Space, which is for playing.
addEventListener("click", ({ detail, target }) => detail && target.closest("button")?.blur(), true);
addEventListener("hashchange", report.show);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", report.show);
