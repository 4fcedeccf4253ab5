// Two runs, seed by seed.
"use strict";

const SIDES = ["A", "B"];
const sideBadge = (side) =>
  el("span.side", { style: { background: `var(--series-${side + 1})` } }, SIDES[side]);

/** The numbers of the two runs that the state asks for. */
function twoRuns({ run, a, b }) {
  const first = a ?? 0;
  return [first, b ?? (run !== first ? run : (first + 1) % report.content.runs.length)];
}

/** The seeds that both runs kept an episode of, as {seed, rows, kind}. */
function pairsOf(state) {
  const kept = (number) => report.content.runs[number].rows.filter((row) => row.number !== null);
  const [first, second] = twoRuns(state).map(kept);
  const bySeed = new Map(second.map((row) => [row.result.seed, row]));
  const pair = (row) => {
    const rows = [row, bySeed.get(row.result.seed)];
    const isScored = rows.every(({ outcome }) => ["success", "aided", "failure"].includes(outcome));
    const [a, b] = rows.map(({ outcome }) => outcome === "success");
    return { seed: row.result.seed, rows, kind: isScored && (a ? (b ? "both" : "a") : b ? "b" : "neither") };
  };
  const pairs = first.filter((row) => bySeed.has(row.result.seed)).map(pair);
  return pairs.filter(({ kind }) => !state.kind || kind === state.kind);
}

function verdictNotice({ words, comparison, warning }, more) {
  if (!comparison.pairs)
    return ui.notice("warn", "These runs have no scored seed in common, so they cannot be compared.");
  const { wins, unpaired, by } = comparison;
  return ui.notice(
    warning ? "warn" : comparison.winner ? "good" : "info",
    warning && [el("b", warning), " "],
    el("b", words),
    ` Pairs won${by === "milestones" ? ", milestones included" : ""}: A ${wins.A}, B ${wins.B}. `,
    unpaired > 0 && `Episodes without a scored partner: ${unpaired}. `,
    more,
  );
}

report.views.compare = (state) => {
  const [a, b] = twoRuns(state);
  const runs = [a, b].map((number) => report.content.runs[number]);
  report.remember((state = { ...state, a, b }));
  const verdict = report.content.verdicts[`${a}-${b}`];
  const side = (n) => {
    const pick = (number) => report.go({ ...state, ["ab"[n]]: number, page: null });
    const { successes, pairs } = verdict?.comparison ?? {};
    const [count, interval] = [successes?.[SIDES[n]], verdict?.intervals[SIDES[n]]];
    return ui.card(
      {},
      el(".name", sideBadge(n), report.runPicker(`Run ${SIDES[n]}`, [a, b][n], pick)),
      pairs > 0 && [
        el(
          ".row.figure",
          el("b", ui.percent(count / pairs)),
          el("span.muted", `${count} of ${pairs} paired seeds · 95% interval ${ui.range(interval)}`),
        ),
        ui.intervalBar(count / pairs, interval),
      ],
    );
  };
  const many =
    report.content.runs.length > 2 && "Alpha holds for a pair of runs chosen before looking at them.";
  const missing =
    a === b ? "Choose two different runs." : "For a verdict on these two, write a report on them alone.";
  return [
    el(".halves", side(0), side(1)),
    verdict ? verdictNotice(verdict, many) : ui.notice("info", missing),
    el(".columns", pairsCard(runs, state), verdict && differencesCard(verdict.differences)),
  ];
};

function pairsCard(runs, state) {
  const open = ({ seed }) => ({ ...state, view: "pair", seed });
  const kinds = { "": "all", a: "only A succeeded", b: "only B succeeded", both: "both", neither: "neither" };
  const options = Object.entries(kinds).map(([kind, text]) => [
    kind,
    text,
    pairsOf({ ...state, kind }).length,
  ]);
  const columns = [
    { title: "Seed", cell: (pair) => report.link(`${pair.seed}`, open(pair)) },
    ...runs.flatMap((run, n) => [
      { title: sideBadge(n), cell: ({ rows }) => outcomeChip(rows[n]) },
      { title: "Duration", cell: ({ rows }) => duration(rows[n], run) },
      {
        title: "Alarms",
        cell: ({ rows }) => (run.setup.monitored ? rows[n].result.alarm_ticks.length : "–"),
      },
    ]),
  ];
  return ui.card(
    {},
    el(
      ".row",
      choices(options, state.kind, (kind) => report.go({ ...state, kind, page: null })),
    ),
    pagedTable(columns, pairsOf(state), state, (pair) => report.go(open(pair)), "No such pair."),
  );
}

function differencesCard(differences) {
  const columns = [
    { title: "Key", cell: ([key]) => el("span.muted", key) },
    ...SIDES.map((_, n) => ({ title: sideBadge(n), cell: ([, values]) => el("span.wrap", values[n]) })),
  ];
  const rows = Object.entries(differences);
  return ui.card(
    { title: "What differs" },
    rows.length ? ui.table(columns, rows) : el("p.muted", "Nothing in their configurations."),
  );
}
