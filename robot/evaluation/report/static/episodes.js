// The list of a run's episodes, with its filters and pages.
"use strict";

const PAGE_ROWS = 50;
const OUTCOMES = {
  success: { text: "success", tone: "good" },
  aided: { text: "success after takeover", tone: "info" },
  failure: { text: "failure", tone: "bad" },
  fault: { text: "fault", tone: "warn" },
  unscored: { text: "not scored", tone: "" },
  redone: { text: "redone", tone: "" },
};
const EVENTS = {
  alarmed: ["With an alarm", (result) => result.alarm_ticks.length],
  quiet: ["Without an alarm", (result) => !result.alarm_ticks.length],
  disturbed: ["Disturbed", (result) => result.disturbance_ticks.length],
  stalled: ["With a stall", (result) => result.stalled_ticks],
  clipped: ["With a clip", (result) => result.clipped_ticks],
  piloted: ["With a takeover", (result) => result.intervention_ticks && result.policy_calls],
};
const ORDERS = {
  longest: ["Longest first", (result) => result.ticks],
  stalls: ["Most stalls first", (result) => result.stalled_ticks],
  clips: ["Most clips first", (result) => result.clipped_ticks],
  alarms: ["Most alarms first", (result) => result.alarm_ticks.length],
};

/** The state for a filter that a finding names. */
const filterNamed = (name) =>
  name in OUTCOMES ? { outcome: name } : name in EVENTS ? { event: name } : { flag: "any" };

const outcomeChip = ({ outcome }) => ui.chip(OUTCOMES[outcome].text, OUTCOMES[outcome].tone);
const duration = (row, run) => `${(row.result.ticks / run.setup.rate_hz).toFixed(2)} s`;

function qualityOf({ flags }) {
  const chips = ui.flagChips(flags ?? {});
  return chips.length ? el(".row", chips) : el("span.muted.small", flags ? "none" : "not recorded");
}

/** Why it ended, where the outcome does not say it all. */
function ending({ outcome, result }) {
  const isPlain = ["success", "failure", "redo"].includes(result.stop_reason);
  const reached = result.milestone && outcome === "failure" && `milestone ${result.milestone}`;
  const reason = !isPlain && result.stop_reason.replace("_", " ");
  const cutOff = result.stop_reason === "failure" && result.truncated && "cut off";
  return [reason || cutOff, result.cause, reached].filter(Boolean).join(": ");
}

const rewardOf = ({ reward }) => (reward === null ? "–" : `${+reward.toPrecision(4)}`);

/** The rows that pass the state's filters, in its order, each with its `index` among all the run's rows. */
function chosenRows({ run, outcome, event, flag, order }) {
  const hasFlag = (flags) =>
    flag === "none" ? !flags.length : flag === "any" ? flags.length : flags.includes(flag);
  const rows = report.content.runs[run].rows
    .map((row, index) => ({ ...row, index }))
    .filter((row) => !outcome || row.outcome === outcome)
    .filter((row) => !EVENTS[event] || EVENTS[event][1](row.result))
    .filter((row) => !flag || (row.flags && hasFlag(Object.keys(row.flags))));
  const size = ORDERS[order]?.[1];
  return size ? rows.sort((first, second) => size(second.result) - size(first.result)) : rows;
}

/** One page of a table, with the buttons to the others. */
function pagedTable(columns, rows, state, onPick, nothing) {
  if (!rows.length) return el(".empty", nothing);
  const last = Math.ceil(rows.length / PAGE_ROWS) - 1;
  const page = Math.min(Math.max(parseInt(state.page) || 0, 0), last);
  const shown = rows.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS);
  const turn = (text, to) =>
    el(
      "button",
      { "aria-label": text, disabled: to < 0 || to > last, onclick: () => report.go({ ...state, page: to }) },
      text,
    );
  const where = `${page * PAGE_ROWS + 1}–${page * PAGE_ROWS + shown.length} of ${rows.length.toLocaleString("en")}`;
  return [
    ui.table(columns, shown, onPick),
    el(
      ".row.pager",
      el("span.muted.small", where),
      last > 0 && el(".row.push", turn("Previous page", page - 1), turn("Next page", page + 1)),
    ),
  ];
}

/** Buttons of which one is pressed, from [value, text, count]. */
const choices = (options, chosen, onPick) =>
  options.map(([value, text, count]) =>
    el(
      "button",
      { "aria-label": text, "aria-pressed": `${value === (chosen ?? "")}`, onclick: () => onPick(value) },
      text,
      el("span.muted", count.toLocaleString("en")),
    ),
  );

report.views.episodes = (state) => {
  const run = report.content.runs[state.run];
  const open = (row) => ({ ...state, view: "episode", row: row.index });
  const count = (value) => (row) => value(row.result) || el("span.muted", "0");
  const alarms = count((result) => result.alarm_ticks.length);
  const varied = new Set(run.rows.map((row) => row.result.instruction)).size > 1;
  const columns = [
    { title: "Episode", cell: (row) => report.link(row.number ?? "not kept", open(row), "a.nowrap") },
    { title: "Seed", cell: (row) => row.result.seed },
    {
      title: "Outcome",
      cell: (row) =>
        el(".brief", { title: ending(row) }, outcomeChip(row), " ", el("span.muted.small", ending(row))),
    },
    varied && {
      title: "Instruction",
      cell: ({ result }) => el(".brief", { title: result.instruction }, result.instruction),
    },
    run.rows.some(({ result }) => result.reward !== null) && {
      title: "Reward",
      number: true,
      cell: ({ result }) => rewardOf(result),
    },
    { title: "Duration", number: true, cell: (row) => duration(row, run) },
    { title: "Policy calls", number: true, cell: count((result) => result.policy_calls) },
    { title: "Stalled ticks", number: true, cell: count((result) => result.stalled_ticks) },
    { title: "Clipped ticks", number: true, cell: count((result) => result.clipped_ticks) },
    { title: "Disturbances", number: true, cell: count((result) => result.disturbance_ticks.length) },
    { title: "Alarms", number: true, cell: run.setup.monitored ? alarms : () => "–" },
    { title: "Quality flags", cell: (row) => qualityOf(row) },
  ];
  const nothing = run.rows.length ? "No episode passes these filters." : "This run has no episodes yet.";
  return [
    el(
      ".row",
      report.content.runs.length > 1
        ? report.runPicker("Run", state.run, (number) => report.go({ ...state, run: number, page: null }))
        : el("h1", run.name),
      el(
        "a.button.push",
        { href: "episodes.csv", download: true, title: "Every episode of every run" },
        "Download CSV",
      ),
    ),
    ui.card(
      {},
      filterBar(run, state),
      pagedTable(columns.filter(Boolean), chosenRows(state), state, (row) => report.go(open(row)), nothing),
    ),
  ];
};

function filterBar(run, state) {
  const set = (key) => (value) => report.go({ ...state, [key]: value, page: null });
  const counted = (outcome, text) => [outcome, text, chosenRows({ ...state, outcome }).length];
  const outcomes = Object.keys(OUTCOMES).filter(
    (name) => name === state.outcome || run.rows.some((row) => row.outcome === name),
  );
  const raised = new Set(run.rows.flatMap((row) => Object.keys(row.flags ?? {})));
  if (state.flag && !["any", "none"].includes(state.flag)) raised.add(state.flag);
  const flags = [
    ["", "Any quality"],
    ["any", "Flagged"],
    ["none", "Not flagged"],
    ...[...raised].map((name) => [name, `Flag: ${name}`]),
  ];
  const texts = (table) => Object.entries(table).map(([name, [text]]) => [name, text]);
  return el(
    ".row",
    choices(
      [counted("", "all"), ...outcomes.map((name) => counted(name, OUTCOMES[name].text))],
      state.outcome,
      set("outcome"),
    ),
    el(
      ".row.push",
      ui.select("Events", [["", "Any events"], ...texts(EVENTS)], state.event, set("event")),
      ui.select("Quality", flags, state.flag, set("flag")),
      ui.select("Order", [["", "In order run"], ...texts(ORDERS)], state.order, set("order")),
    ),
  );
}
