// The Results view: the runs folder, and a report in a frame.
"use strict";

views.results = () => {
  const node = el(".stack");
  // The address names the open report, as in #results?run=a&run=b, so that a reload finds it again.
  const go = (names) => (location.hash = `results?${new URLSearchParams(names.map((name) => ["run", name]))}`);
  const back = () => action("← All runs", () => (location.hash = "results"));
  let keepPlace = () => {};
  addEventListener("pagehide", () => keepPlace());
  const fail = (error) => ui.fill(node, el(".row", back()), ui.notice("bad", error.message));
  let visit = 0;

  async function open(names) {
    const [mine, name] = [++visit, names.join(", ")];
    ui.fill(node, el(".row", back()), el(".empty", `Writing the report on ${name}…`));
    const { url } = await link.request("report", { run: names }).catch((error) => {
      if (mine === visit) fail(error);
      return {};
    });
    // Keys pressed in the frame do not reach this page, and the stop key must work there too.
    const onload = () => frame.contentWindow.addEventListener("keydown", pressKey, true);
    const place = `place in ${name}`;
    keepPlace = () => frame.contentWindow && sessionStorage.setItem(place, frame.contentWindow.location.hash);
    const src = `${url}${sessionStorage.getItem(place) ?? ""}`;
    sessionStorage.removeItem(place);
    const frame = el("iframe", { src, title: `Report on ${name}`, onload });
    if (url && mine === visit) ui.fill(node, el(".row", back(), el("h2", name)), frame);
  }

  function score(run) {
    if (run.problem) return ui.chip("unreadable", "bad", run.problem);
    if (run.kind !== "run") return ui.chip(run.blind ? "trial, still blinded" : run.kind, "info");
    const aided = run.aided_successes > 0 && el("div.small.muted", `${run.aided_successes} more after a takeover`);
    return run.episodes ? [`${run.successes} of ${run.episodes}`, aided] : el("span.muted", "none scored");
  }

  async function list() {
    const mine = ++visit;
    const pick = (run) => run.blind || go([run.name]);
    const ticked = new Set();
    const compare = action("Compare", () => go([...ticked]), { title: "Tick two runs or more" });
    compare.disabled = true;
    const tick = (run) => {
      const onchange = ({ target }) => {
        ticked[target.checked ? "add" : "delete"](run.name);
        compare.disabled = ticked.size < 2;
      };
      return el("label", el("input", { type: "checkbox", "aria-label": `Compare ${run.name}`, onchange }));
    };
    const name = (run) => (run.blind ? run.name : el("button.plain", { onclick: () => pick(run) }, run.name));
    const columns = [
      { title: "", cell: (run) => !run.blind && !run.problem && tick(run) },
      { title: "Run", cell: (run) => el("bdi.text", name(run)) },
      { title: "Policy", cell: (run) => run.policy },
      { title: "Strategy", cell: (run) => run.strategy },
      { title: "Successes", cell: score, number: true },
      {
        title: "95% interval",
        cell: (run) => run.episodes > 0 && ui.intervalBar(run.successes / run.episodes, run.ci95),
      },
      {
        title: "Changed",
        cell: (run) =>
          new Date(1000 * run.changed).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
        number: true,
      },
    ];
    try {
      const { folder, runs } = await link.request("runs");
      const table = runs.length
        ? ui.table(columns, runs, pick)
        : el(".empty", "No runs yet. Whatever you run, collect or evaluate appears here.");
      const aside = [el("span.small.muted.path", folder), runs.length > 1 && compare];
      if (mine === visit) ui.fill(node, ui.card({ title: "Runs", aside }, table));
    } catch (error) {
      fail(error);
    }
  }

  watch(
    () => currentView() === "results" && new URLSearchParams(location.hash.split("?")[1]).getAll("run"),
    (names) => (!names ? (visit++, ui.fill(node)) : names.length ? open(names) : list()),
  );
  return node;
};
