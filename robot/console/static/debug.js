// The Debug view.
"use strict";

const debugHeld = (state) =>
  mayMove(state, "idle") || (state.activity === "debug" && mayMove(state, "paused"));
const debugFree = (state) => debugHeld(state) && !state.blind;
const debugMovable = (state) => debugHeld(state) || mayMove(state, "moving");

function runCard({ robot }) {
  const underWay = (state) => during("debug", state, "running", "paused");
  const scoring = (state) => state.activity === "evaluate" && state.phase !== "idle";
  return ui.card(
    {
      title: "Run",
      aside: live(
        "span.small.muted",
        (state) => state.debug.seed,
        (seed) => `seed ${seed}`,
      ),
    },
    el(
      ".row.fill",
      action("Run", "run", {
        when: debugFree,
        shown: (state) => !underWay(state) && !inPhase(state, "moving"),
        kind: "primary",
      }),
      action("Halt the move", "pause", { shown: (state) => inPhase(state, "moving"), key: "Space" }),
      episodeActions("debug"),
    ),
    el(
      ".row.fill",
      action("Go home", "home", { when: (state) => debugMovable(state) && state.debug.has_home }),
      action("New scene", "reset", { when: debugHeld, title: "Go to the start of the next episode" }),
      robot.shoves &&
        action("Shove the cube", "shove", { when: (state) => !link.trouble && !scoring(state), key: "X" }),
    ),
    whyWaiting("debug"),
    episodeNotes("debug"),
    keyboardHelp(),
  );
}

function stepCard(slider) {
  const preview = (state) => state.debug.preview;
  const commit = () => link.send("commit", { number: link.state.debug.preview.number });
  watch(
    (state) => preview(state)?.number,
    (_, { debug: { preview: shown } }) => {
      slider.hidden = !shown?.skeletons[0].length;
      if (shown) Object.assign(slider, { max: shown.commands.length - 1, value: shown.plays });
    },
  );
  const words = (shown) => {
    if (!shown) return "Holds the arm and shows the next chunk. Nothing moves until you commit.";
    if (shown.stale) return "The arm has moved since, so this preview is stale.";
    return `A commit executes the first ${shown.plays} of ${shown.rows} actions.`;
  };
  return ui.card(
    { title: "Step" },
    el(
      ".row.fill",
      action("Preview", "preview", { when: (state) => debugFree(state) && state.robot.has_policy, key: "N" }),
      action("Commit", commit, {
        when: (state) => debugFree(state) && preview(state)?.stale === false,
        key: "C",
        kind: "primary",
      }),
      action("Drop", "drop", { when: (state) => !!preview(state), key: "D" }),
    ),
    live(
      "p.small.muted",
      (state) =>
        preview(state) && {
          stale: preview(state).stale,
          plays: preview(state).plays,
          rows: preview(state).commands.length - 1,
        },
      words,
    ),
    slider,
  );
}

function settingsForm(settings) {
  if (!settings) return el("p.small.muted", "Hidden until the trial is over.");
  const { chosen, strategies, chunk_rows: rows } = settings;
  const before = {
    strategy: chosen.strategy,
    horizon: `${chosen.horizon}`,
    instruction: settings.instruction,
  };
  const labelled = (name, used) => [name, name === "auto" && used ? `auto (${used})` : name];
  const horizons = ["auto", ...Array.from({ length: rows }, (_, row) => `${row + 1}`)];
  const change = async (key, value, input) => {
    if (!(await link.send("configure", { [key]: value }))) input.value = before[key];
    input.blur();
  };
  const picker = (label, key, options, read = (value) => value) => {
    const used = before[key] === "auto" && settings[key];
    const node = ui.select(
      label,
      options.map((name) => labelled(name, used)),
      before[key],
      (value) => change(key, read(value), node),
    );
    return el("label", el("span", label), node);
  };
  const instruction = el(
    "textarea",
    { rows: 3, dir: "auto", title: "Enter applies it" },
    settings.instruction,
  );
  instruction.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && !event.isComposing && (event.preventDefault(), instruction.blur()),
  );
  instruction.addEventListener("change", () => change("instruction", instruction.value, instruction));
  return [
    picker("Strategy", "strategy", [...new Set([chosen.strategy, ...strategies])]),
    picker("Horizon", "horizon", horizons, (value) => (value === "auto" ? value : +value)),
    el("label.wide", el("span", "Instruction"), instruction),
  ];
}

views.debug = (state) => {
  const slider = el("input", {
    type: "range",
    min: 0,
    "aria-label": "Previewed action",
    oninput: () => link.announce(),
  });
  const step = stepCard(slider);
  // Before the plots' own watchers, which draw only what is on show.
  watch(
    (now) => !!now.debug.preview,
    (previewing) => ([chunk.hidden, plots.joints.hidden] = [!previewing, previewing]),
  );
  const plots = tickPlots(state);
  const chunk = chunkPlot(state);
  const scene = cameras(state, armModel(state, () => +slider.value));
  const settings = live(".form", (now) => now.settings, settingsForm);
  const policy = live(
    "span.small.muted.path",
    (now) => now.settings?.policy,
    (name) => name,
  );
  return el(
    ".split",
    el(
      ".stack",
      scene,
      el(".pair", jointsCard(state), chunk, plots.joints),
      el(".pair", plots.latency, plots.monitor),
      plots.readings,
    ),
    el(".stack", runCard(state), step, ui.card({ title: "Policy", aside: policy }, settings)),
  );
};
