// One episode, or the same seed of two runs, with cameras and plots on one scrubber.
"use strict";

const MOST_EVENTS = 200;

report.views.episode = (state, signal) => {
  const run = report.content.runs[state.run];
  const row = run.rows[parseInt(state.row)];
  if (!row) return el(".empty", "This run has no such episode.");
  const around = chosenRows(state).map(({ index }) => index);
  const sameSeed = (other) => other.number !== null && other.result.seed === row.result.seed;
  const others = report.content.runs.flatMap((other, n) =>
    other !== run && other.rows.some(sameSeed) ? [[n, other.name]] : [],
  );
  const beside = (b) => report.go({ view: "pair", run: state.run, a: state.run, b, seed: row.result.seed });
  const heading = el(
    ".row",
    report.link(`‹ ${run.name}`, { ...state, view: "episodes", row: null }),
    el("h1", row.number === null ? `Seed ${row.result.seed}` : `Episode ${row.number}`),
    row.number !== null && el("span.muted", `seed ${row.result.seed}`),
    row.result.instruction && el("span.muted", `· “${row.result.instruction}”`),
    el(
      ".row.push",
      row.number !== null &&
        others.length > 0 &&
        ui.select("Beside", [["", "Side by side with…"], ...others], "", beside),
      neighbours(around, +state.row, (index) => ({ ...state, row: index }), signal),
    ),
  );
  return stage(heading, [{ number: state.run, run, row, side: null }], state, signal);
};

report.views.pair = (state, signal) => {
  const pair = pairsOf({ ...state, kind: null }).find(({ seed }) => `${seed}` === state.seed);
  if (!pair) return el(".empty", "These runs do not both have that seed.");
  const heading = el(
    ".row",
    report.link("‹ Pairs", { ...state, view: "compare", seed: null }),
    el("h1", `Seed ${pair.seed}, side by side`),
    el(
      ".row.push",
      neighbours(
        pairsOf(state).map(({ seed }) => seed),
        pair.seed,
        (seed) => ({ ...state, seed }),
        signal,
      ),
    ),
  );
  const sides = twoRuns(state).map((number, side) => ({
    number,
    run: report.content.runs[number],
    row: pair.rows[side],
    side,
  }));
  return stage(heading, sides, { ...state, a: sides[0].number, b: sides[1].number }, signal);
};

/** Buttons and keys to the entries before and after, in the list as it was filtered. */
function neighbours(list, current, stateOf, signal) {
  const button = (text, key, offset) => {
    const to = list[list.indexOf(current) + offset];
    const node = el(
      "button",
      { "aria-label": text, disabled: to === undefined, onclick: () => report.go(stateOf(to)) },
      text,
      el("kbd", key),
    );
    const isPlain = (event) =>
      !(event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select"));
    addEventListener("keydown", (event) => event.key === key && isPlain(event) && node.click(), { signal });
    return node;
  };
  return [button("Previous", "p", -1), button("Next", "n", 1)];
}

async function stage(heading, sides, state, signal) {
  for (const side of sides.filter(({ row }) => row.flags)) {
    const name = `${side.number}-${side.row.number}`;
    if (!report.traces[name]) await ui.loadScript(`traces/${name}.js`);
    side.trace = report.traces[name];
  }
  const traced = sides.filter(({ trace }) => trace);
  if (signal.aborted) return null;
  if (!traced.length)
    return [
      heading,
      el(
        ".halves",
        sides.map((side) => el(".stack", sideCard(side), eventsCard(side))),
      ),
    ];
  for (const side of traced) side.screens = side.trace.videos.map((video) => new Footage(video, side.trace));
  const player = new Player(
    traced.map(({ trace }) => trace),
    traced.flatMap(({ screens }) => screens),
    signal,
  );
  const plots = new Plots(traced, player, signal);
  const cards = sides.map((side) => sideCard(side, player));
  const events = sides.length === 1 && eventsCard(sides[0], player);
  player.watchers.push(() => player.isPlaying || report.remember({ ...state, tick: player.tick }));
  player.seek(report.tick / player.rate_hz);
  report.whenDrawable(() => setTimeout(() => signal.aborted || plots.zoom(null)));
  return [heading, player.node, el(".stage", el(".stack.watch", cards, events), el(".stack", plots.nodes))];
}

function sideCard({ run, row, side, trace, screens }, player) {
  const { result } = row;
  const now = el(".row.now");
  const isBrief = ending(row) && !result.cause;
  if (trace) {
    player.watchers.push((seconds) => {
      const isOver = seconds * trace.rate_hz + 1e-6 >= trace.ticks;
      ui.fill(now, isOver ? ui.chip("ended") : stateAt(trace, tickAt(trace, seconds)));
    });
  }
  const counts = `${duration(row, run)} · ${plural(result.policy_calls, "call")} · ${result.stalled_ticks} stalled · ${result.clipped_ticks} clipped`;
  return ui.card(
    {},
    el(
      ".row",
      side !== null && [sideBadge(side), el("b.wrap", run.name)],
      outcomeChip(row),
      isBrief && el("span.small.muted", ending(row)),
      result.terminated && ui.chip("terminated", "", "It ended because the task was decided"),
      result.truncated && ui.chip("truncated", "", "It was cut off with the task undecided"),
      result.reward !== null && ui.chip(`reward ${rewardOf(result)}`),
      ui.flagChips(row.flags ?? {}),
      el("span.small.muted.push", counts),
    ),
    ending(row) && !isBrief && el("p.small.muted.wrap", ending(row)),
    result.monitor_notice && ui.notice("warn", el("b", "Monitor: "), result.monitor_notice),
    trace
      ? [
          screens.length
            ? el(
                ".cameras",
                { onclick: () => player.toggle() },
                screens.map(({ node }) => node),
              )
            : el(".empty", "This robot has no cameras."),
          screens.some(({ overlay }) => overlay) && SurpriseOverlay.legend(),
          now,
        ]
      : el(".empty", "There is no recording of this episode, so it has no videos or plots."),
  );
}

function eventsCard({ run, row, trace }, player) {
  const events = eventsOf(row, trace);
  const time = ({ tick }) => `${(tick / run.setup.rate_hz).toFixed(2)} s`;
  const columns = [
    { title: "Time", number: true, cell: time },
    {
      title: "Event",
      cell: ({ name, words }) => [
        ui.chip((MARKS[name] ?? INSTRUCTED).text, (MARKS[name] ?? INSTRUCTED).tone),
        " ",
        el("span.small.muted.wrap", words),
      ],
    },
  ];
  const seek = player && (({ tick }) => player.seek(tick / trace.rate_hz));
  const aside =
    events.length > MOST_EVENTS && el("span.small.muted", `the first ${MOST_EVENTS} of ${events.length}`);
  return (
    events.length > 0 &&
    ui.card({ title: "Events", aside }, el(".events", ui.table(columns, events.slice(0, MOST_EVENTS), seek)))
  );
}
