// The Collect view.
"use strict";

function reviewPanel(review) {
  if (!review) return null;
  const flags = Object.entries(review.flags);
  return [
    el(".row", outcomeChip(review.outcome), `${review.seconds.toFixed(1)} s, seed ${review.seed}`),
    flags.length
      ? flags.map(([name, evidence]) => ui.notice("warn", el("b", name), `: ${evidence}`))
      : ui.notice("good", "No quality flags."),
  ];
}

function keptTable({ kept, count }) {
  const earlier = count ? ` Results has the ${count} from before.` : "";
  if (!kept.length) return el(".empty", `Episodes that you keep are listed here.${earlier}`);
  const columns = [
    { title: "Episode", cell: (row) => el("span.nowrap", `${row.run}, ${row.number}`) },
    { title: "Outcome", cell: (row) => outcomeChip(row.outcome) },
    { title: "Length", cell: (row) => `${row.seconds.toFixed(1)} s`, number: true },
    {
      title: "Quality",
      cell: (row) =>
        Object.keys(row.flags).length ? el(".row", ui.flagChips(row.flags)) : el("span.muted", "no flags"),
    },
    { title: "Instruction", cell: (row) => el("bdi.text", row.instruction) },
  ];
  return ui.table(
    columns,
    [...kept].reverse(),
  );
}

views.collect = (state) => {
  const { has_policy: hasPolicy, teleop } = state.robot;
  const busy = (now) =>
    !!now.collect.review || during("collect", now, "running", "ready", "paused", "outcome");
  const start = (label, by, first) =>
    action(label, "collect", {
      fields: { by },
      when: (now) => mayMove(now, "idle") && !now.blind,
      shown: (now) => !busy(now),
      ...(first && { key: "Enter", kind: "primary" }),
    });
  const reviewing = (decided) => (now) => !!now.collect.review && !!now.collect.review.outcome === decided;
  const clock = live(
    "span.figure",
    (now) => now.collect.recorded_s?.toFixed(1),
    (seconds) => seconds && `${seconds} s recorded`,
  );
  const controls = ui.card(
    { title: "Episode", aside: clock },
    live(
      "p.instruction",
      (now) => !during("collect", now, "running", "paused", "ready") && now.settings?.instruction,
      (text) => text && el("bdi", text),
    ),
    live(".stack.tight", (now) => now.collect.review, reviewPanel),
    el(
      ".row.fill",
      teleop && start("Start by teleop", "teleop", true),
      hasPolicy && start("Start by policy", "policy", !teleop),
      episodeActions("collect"),
      action("End episode", "end", {
        shown: (now) => during("collect", now, "running", "ready", "paused"),
        key: "E",
      }),
      scoreActions({ shown: (now) => during("collect", now, "outcome") }),
      action("Keep", "keep", { shown: reviewing(true), key: "K", kind: "primary" }),
      action("Keep as a success", "keep", {
        fields: { success: true },
        shown: reviewing(false),
        key: "S",
        kind: "primary",
      }),
      action("Keep as a failure", "keep", { fields: { success: false }, shown: reviewing(false), key: "F" }),
      action("Discard", "discard", { shown: (now) => !!now.collect.review, key: "D" }),
    ),
    whyWaiting("collect"),
    episodeNotes("collect"),
    keyboardHelp(),
  );
  const tiles = live(
    ".tiles.two",
    ({ collect }) => [collect.count, collect.discarded],
    ([count, discarded]) => [
      ui.tile({ label: "Kept", value: count }),
      ui.tile({ label: "Discarded", value: discarded }),
    ],
  );
  const list = live(
    "div",
    ({ collect: { folder, kept, count } }) => ({ folder, kept, count }),
    (collect) => ui.card({ title: "Kept episodes", aside: folderNote(collect.folder) }, keptTable(collect)),
  );
  return el(".split", el(".stack", cameras(state), list), el(".stack", controls, tiles));
};
