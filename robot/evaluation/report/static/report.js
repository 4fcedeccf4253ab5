// The report's frame. All its state is in the address, as in #view=episodes&run=1&outcome=failure, so that
// links, reloading and the back button work. A view is a function from that state to elements.
"use strict";

const { el } = ui;
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

const report = {
  content: null,
  traces: {},
  views: {},
  /** Aborted when the view changes. */
  visit: new AbortController(),

  href: (state) =>
    `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value || value === 0))}`,
  go: (state) => location.assign(report.href(state)),
  link: (text, state, selector = "a") => el(selector, { href: report.href(state) }, text),

  /** The number of a run, from text that may name none. */
  runNumber: (text, otherwise = 0) => (/^\d+$/.test(text) && report.content.runs[+text] ? +text : otherwise),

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
    const state = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
    if (!Object.hasOwn(report.views, state.view)) state.view = "summary";
    state.run = report.runNumber(state.run);
    report.showFrame(state);
    const nodes = await Promise.resolve(report.views[state.view](state, signal)).catch(report.fail);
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
addEventListener("hashchange", report.show);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", report.show);
