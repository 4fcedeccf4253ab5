// The Results view: the runs folder, and the report of one run in a frame.
"use strict";

views.results = () => {
  const node = el(".stack");
  const back = () => action("← All runs", list);
  const fail = (error) => ui.fill(node, el(".row", back()), ui.notice("bad", error.message));
  let visit = 0;

  async function open({ name }) {
    const mine = ++visit;
    ui.fill(node, el(".empty", `Writing the report on ${name}…`));
    const { url } = await link.request("report", { run: name });
    // Keys pressed in the frame do not reach this page, and the stop key must work there too.
    const onload = () => frame.contentWindow.addEventListener("keydown", pressKey, true);
    const frame = el("iframe", { src: url, title: `Report on ${name}`, onload });
    if (mine === visit) ui.fill(node, el(".row", back(), el("h2", name)), frame);
  }

  function score(run) {
    if (run.problem) return ui.chip("unreadable", "bad", run.problem);
    if (run.kind !== "run") return ui.chip(run.blind ? "trial, still blinded" : run.kind, "info");
    return run.episodes ? `${run.successes} of ${run.episodes}` : el("span.muted", "none scored");
  }

  async function list() {
    const mine = ++visit;
    const pick = (run) => run.blind || open(run).catch(fail);
    const name = (run) => (run.blind ? run.name : el("button.plain", { onclick: () => pick(run) }, run.name));
    const columns = [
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
      if (mine === visit)
        ui.fill(node, ui.card({ title: "Runs", aside: el("span.small.muted.path", folder) }, table));
    } catch (error) {
      fail(error);
    }
  }

  watch(
    () => location.hash === "#results",
    (shown) => (shown ? list() : ui.fill(node)),
  );
  return node;
};
