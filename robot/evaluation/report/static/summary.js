// The summary: every run in a table, then one run's figures and findings.
"use strict";

report.views.summary = (state) => {
  const { runs, sweeps, left_out } = report.content;
  const run = runs[state.run];
  const pick = (number) => report.go({ view: "summary", run: number });
  const { instruction } = run.setup;
  const tiles = runTiles(run);
  // Under a long table, a run that was just picked would otherwise change out of sight.
  if (report.shown === "summary") requestAnimationFrame(() => tiles.scrollIntoView({ block: "nearest" }));
  return [
    left_out.map((note) => ui.notice("info", note)),
    sweeps.map(sweepPlots),
    runs.length > 1 && runsTable(state.run),
    el(
      ".row",
      el("h1", run.name),
      instruction && el("span.muted", `“${instruction}”`),
      runs.length > 1 && el(".push", report.runPicker("Run", state.run, pick)),
    ),
    tiles,
    el(
      ".columns",
      el(".stack", findingsCard(run, state.run), outcomesCard(run, state.run)),
      el(".stack", timingCard(run), setupCard(run)),
    ),
  ];
};

const successRate = (run) => run.successes / run.summary.episodes;
const shareOfTicks = (run, ticks) => (run.summary.ticks ? ui.percent(ticks / run.summary.ticks) : "–");
const secondsToSuccess = ({ summary, setup }) =>
  summary.mean_ticks_to_success ? `${(summary.mean_ticks_to_success / setup.rate_hz).toFixed(2)} s` : "–";

function runsTable(chosen) {
  const { runs, verdicts } = report.content;
  const scored = (cell) => (run) => (run.summary.episodes ? cell(run) : "–");
  const state = (run) => ({ view: "summary", run: runs.indexOf(run) });
  const name = (run) => [
    runs.length === 2 && sideBadge(runs.indexOf(run)),
    report.link(run.name, state(run)),
  ];
  const columns = [
    {
      title: "Run",
      cell: (run) => el(".name", { "aria-current": run === runs[chosen] && "true" }, name(run)),
    },
    { title: "Success", number: true, cell: scored((run) => el("b", ui.percent(successRate(run)))) },
    {
      title: "95% interval",
      cell: scored((run) => el(".wide", ui.intervalBar(successRate(run), run.interval))),
    },
    { title: "", cell: scored((run) => el("span.muted.nowrap", ui.range(run.interval))) },
    { title: "Succeeded", number: true, cell: (run) => `${run.successes} of ${run.summary.episodes}` },
    { title: "Time to success", number: true, cell: secondsToSuccess },
    { title: "Calls per 100 ticks", number: true, cell: (run) => run.summary.calls_per_100_ticks.toFixed(1) },
    { title: "Stalled", number: true, cell: (run) => shareOfTicks(run, run.summary.stalled_ticks) },
    { title: "Alarms", number: true, cell: (run) => (run.setup.monitored ? run.summary.alarms : "–") },
    {
      title: "Faults",
      number: true,
      cell: (run) => run.rows.filter((row) => row.outcome === "fault").length,
    },
  ];
  return ui.card(
    {},
    ui.table(columns, runs, (run) => report.go(state(run))),
    el(".row", el("a.button.small.push", { href: "runs.csv", download: true }, "Download this table")),
    runs.length === 2 &&
      verdictNotice(verdicts["0-1"], report.link("Compare seed by seed", { view: "compare" })),
  );
}

function runTiles(run) {
  const { summary, setup } = run;
  const ticks = (label, count) =>
    ui.tile({
      label,
      value: shareOfTicks(run, count),
      note: `${count.toLocaleString("en")} of ${summary.ticks.toLocaleString("en")} ticks`,
    });
  const label = summary.aided_successes ? "Success without takeover" : "Success";
  const note = `${run.successes} of ${summary.episodes} · 95% interval ${ui.range(run.interval)}`;
  const alarmed = run.rows.filter((row) => row.number !== null && row.result.alarm_ticks.length).length;
  return el(
    ".tiles.headline",
    summary.episodes
      ? ui.tile(
          { label, value: ui.percent(successRate(run)), note },
          ui.intervalBar(successRate(run), run.interval),
        )
      : ui.tile({ label, value: "–", note: "no scored episodes" }),
    ui.tile({
      label: "Time to success",
      value: secondsToSuccess(run),
      note: summary.aided_successes ? "mean, with takeovers" : "mean",
    }),
    ui.tile({
      label: "Policy calls",
      value: summary.ticks ? summary.calls_per_100_ticks.toFixed(1) : "–",
      note: "per 100 ticks",
    }),
    ticks("Stalled", summary.stalled_ticks),
    ticks("Clipped", summary.clipped_ticks),
    setup.monitored
      ? ui.tile({
          label: "Alarms",
          value: summary.alarms,
          note: `in ${plural(alarmed, "episode")}`,
        })
      : ui.tile({ label: "Alarms", value: "–", note: "no monitor" }),
  );
}

function findingsCard(run, number) {
  const finding = ({ tone, title, detail, show }) =>
    el(
      `.finding.${tone}`,
      el("div", el("b", title), el("p.muted", detail)),
      show &&
        report.link("Episodes", { view: "episodes", run: number, ...filterNamed(show) }, "a.small.push"),
    );
  return ui.card({ title: "Findings" }, run.findings.map(finding));
}

/** A square for each episode, in the order played, so that a drift over the day shows. */
function outcomesCard(run, number) {
  const square = (row, index) => {
    const { text, tone } = OUTCOMES[row.outcome];
    const href = report.href({ view: "episode", run: number, row: index });
    const title = `Seed ${row.result.seed}: ${text}`;
    return (
      row.number !== null && el(`a.${tone}`, { href, title, tabindex: -1 }, row.outcome === "failure" && "×")
    );
  };
  return (
    run.summary.ticks > 0 && ui.card({ title: "Outcomes in order" }, el(".squares", run.rows.map(square)))
  );
}

function timingCard({ summary: { timing } }) {
  if (!timing) return null;
  const parts = Object.entries(timing).map(([name, ms]) => [name.replace("_ms", ""), ms]);
  const longest = Math.max(...parts.map(([, ms]) => ms));
  const bar = (ms) => el("div", el(".bar", { style: { width: `${(100 * ms) / longest}%` } }));
  return ui.card(
    {
      title: "Where a request's time goes",
      aside: el("span.small.muted", "medians, without injected latency"),
    },
    el(
      ".bars",
      parts.map(([name, ms]) => [el("span.muted", name), bar(ms), el("span", `${ms.toFixed(1)} ms`)]),
    ),
  );
}

const facts = (pairs) =>
  el(
    "dl",
    pairs.map(([name, value]) => value && [el("dt", name), el("dd", value)]),
  );

function setupCard({ setup, config }) {
  const stretched = setup.speed_scale !== 1 ? `, at ${ui.percent(setup.speed_scale)} speed` : "";
  return ui.card(
    { title: "Setup" },
    facts([
      ["robot", setup.robot],
      ["task", config.task_name],
      ["policy", [setup.policy, " ", el("code.muted", setup.fingerprint)]],
      ["strategy", `${setup.strategy}, horizon ${setup.horizon} of ${setup.chunk_rows} actions`],
      ["clock", `${setup.clock}, ${setup.rate_hz} Hz${stretched}`],
      ["injected latency", config.latency_ms && `${config.latency_ms} ms`],
      ...Object.entries(setup.details),
    ]),
    el(
      "details",
      el("summary", "Every key and version"),
      facts([...Object.entries(config), ["policyloop", setup.policyloop], ...Object.entries(setup.versions)]),
    ),
  );
}
