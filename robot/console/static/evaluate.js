// The Evaluate view. The server leaves out whatever would unblind a trial, so there is nothing here to hide.
"use strict";

const turnName = ({ trial, planned }, { pair, second }, of = "") =>
  `${trial ? "Pair" : "Turn"} ${pair + 1}${of && planned ? ` of ${planned}` : ""}${trial ? `, turn ${1 + second}` : ""}`;

function briefing([board, byHand]) {
  if (!board.next) return el("h2", "Finished");
  const scene = board.next.second
    ? "Rebuild the last scene exactly."
    : "Set a new scene, and note how it stands.";
  return [
    el("h2", turnName(board, board.next, "of")),
    el("p.instruction", el("bdi", board.next.instruction)),
    byHand && board.trial && el("p.muted", scene),
  ];
}

function runningScore({ trial, turns, successes, ci95, verdict, stops_early: early }) {
  const rate = successes / turns.length;
  const score = ui.tile(
    {
      label: trial ? "Success, both candidates together" : "Success",
      value: ci95 ? ui.percent(rate) : "–",
      note: ci95 ? `${successes} of ${turns.length}, 95% interval ${ui.range(ci95)}` : "No episodes yet",
    },
    ci95 && ui.intervalBar(rate, ci95),
  );
  const waiting = early ? "The trial stops as soon as one is better." : "It comes after the last pair.";
  return [score, trial && !verdict && ui.tile({ label: "Verdict", value: "None yet", note: waiting })];
}

function verdictCard(verdict) {
  if (!verdict) return null;
  const columns = [
    { title: "Candidate", cell: ({ side, keys }) => [el("b", side), " ", el("code", keys)] },
    { title: "Successes", cell: ({ successes }) => `${successes} of ${verdict.pairs}`, number: true },
    { title: "95% interval", cell: ({ successes, ci95 }) => ui.intervalBar(successes / verdict.pairs, ci95) },
    { title: "Pairs won", cell: ({ wins }) => wins, number: true },
  ];
  return ui.card(
    { title: "Verdict" },
    ui.notice(verdict.winner ? "good" : "info", verdict.text),
    ui.table(columns, verdict.sides),
  );
}

function turnList(board) {
  const result = ({ success, aided }) => {
    if (aided) return ui.chip("success after takeover", "warn", "It counts as a failure");
    return success == null ? ui.chip("current", "info") : outcomeChip(success ? "success" : "failure");
  };
  const columns = [
    { title: "Turn", cell: (turn) => el("span.nowrap", turnName(board, turn)) },
    { title: "Seed", cell: (turn) => turn.seed },
    { title: "Outcome", cell: result },
    board.milestones.length > 0 && {
      title: "Milestone",
      cell: (turn) => (turn.milestone === 0 ? el("span.muted", "none") : board.milestones[turn.milestone - 1]),
    },
    { title: "Instruction", cell: (turn) => el("bdi.text", turn.instruction) },
  ];
  const rows = [...board.turns, board.next].filter(Boolean).reverse();
  const aside = [board.trial && !board.verdict && ui.chip("blinded", "info"), folderNote(board.folder)];
  return ui.card(
    { title: board.trial ? "Trial" : "Episodes", aside },
    ui.table(columns.filter(Boolean), rows),
  );
}

views.evaluate = (state) => {
  const board = ({ evaluate }) => ({ ...evaluate, milestone: 0 });
  const playing = (now) => during("evaluate", now, "running", "ready", "paused", "outcome");
  const scorable = (now) => during("evaluate", now, "running", "paused", "outcome");
  const milestones = state.evaluate.milestones.map((name, index) => {
    const toggle = () =>
      link.send("milestone", { number: link.state.evaluate.milestone === index + 1 ? index : index + 1 });
    const button = action(el("span.path", name), toggle, { when: scorable, key: `${index + 1}` });
    watch(
      (now) => scorable(now) && now.evaluate.milestone > index,
      (reached) => button.setAttribute("aria-pressed", reached),
    );
    return button;
  });
  const controls = ui.card(
    {},
    live(".stack.tight", (now) => [board(now), !now.robot.simulated], briefing),
    el(
      ".row.fill",
      action("Start", "evaluate", {
        when: (now) => mayMove(now, "idle") && !!now.evaluate.next,
        shown: (now) => !playing(now),
        key: "Enter",
        kind: "primary",
      }),
      episodeActions("evaluate"),
    ),
    whyWaiting("evaluate"),
    el(".row.fill", scoreActions({ when: scorable })),
    milestones.length > 0 && [
      el("p.small.muted", "Mark each milestone as it is reached."),
      el(".row.fill", milestones),
    ],
    keyboardHelp(),
  );
  return el(
    ".split",
    el(
      ".stack",
      live("div", (now) => now.evaluate.verdict, verdictCard),
      cameras(state),
      live("div", board, turnList),
    ),
    el(".stack", controls, live(".stack", board, runningScore)),
  );
};
