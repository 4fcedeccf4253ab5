// Pieces that several views use. Each follows the state by itself, and is redrawn only when its share changes.
"use strict";

/** By name, a function from the first state to the view's element. */
const views = {};
const watchers = [];

/** Call `apply` whenever what `pick` takes from the state has changed. */
function watch(pick, apply) {
  let shown;
  watchers.push((state) => {
    const picked = pick(state);
    const text = JSON.stringify(picked) ?? "";
    if (text !== shown) apply(picked, state);
    shown = text;
  });
}

/** An element whose children are drawn from what `pick` takes from the state. It is hidden while it has none. */
function live(selector, pick, draw) {
  const node = el(selector);
  watch(pick, (picked, state) => (ui.fill(node, draw(picked, state)).hidden = !node.hasChildNodes()));
  return node;
}

const inPhase = (state, ...phases) => !link.trouble && phases.includes(state.phase);
const mayMove = (state, ...phases) => state.confirmed && inPhase(state, ...phases);
const during = (activity, state, ...phases) => state.activity === activity && inPhase(state, ...phases);

let lastClicked;

/** A button that sends a command, or calls a function. It is there if `shown(state)`, and usable if `when(state)`. */
function action(label, command, { fields, when, shown, key, kind = "", title } = {}) {
  const press = typeof command === "function" ? command : () => link.send(command, fields);
  function onclick({ detail: clicks }) {
    if (clicks) button.blur(); // Or a later Enter would press it again.
    // The second half of a double click must not land on the button that has taken the place of the first.
    const isStray = clicks === 2 ? lastClicked !== button || kind === "primary" : clicks > 2 && kind === "primary";
    lastClicked = button;
    if (!isStray || command === link.stop) press();
  }
  const hint = key && el("kbd", { "aria-hidden": "true" }, key);
  const button = el(
    `button.${kind}`,
    { type: "button", onclick, title, "data-key": key?.toLowerCase() },
    label,
    hint,
  );
  if (when) watch(when, (usable) => (button.disabled = !usable));
  if (shown) watch(shown, (there) => (button.hidden = !there));
  return button;
}

/** The buttons that every kind of episode has. */
function episodeActions(activity) {
  const now =
    (...phases) =>
    (state) =>
      during(activity, state, ...phases);
  const canSwap = (state) =>
    now("running", "paused")(state) && !!state.robot.teleop && state.robot.has_policy && !state.steered;
  return [
    action("Scene is ready", "resume", { shown: now("ready"), key: "Enter", kind: "primary" }),
    action("Continue", "resume", { shown: now("paused"), key: "Enter", kind: "primary" }),
    action("Pause", "pause", { shown: now("running"), key: "Space" }),
    action("Take over", "takeover", { shown: (state) => canSwap(state) && !state.piloted, key: "T" }),
    action("Hand back", "takeover", { shown: (state) => canSwap(state) && state.piloted, key: "T" }),
  ];
}

/** Why nothing can be started in this view, if that is down to another. */
function whyWaiting(view) {
  const reason = (state) => {
    const where = TABS[state.activity];
    if (inPhase(state, "review") && view !== "collect") return ["An episode waits to be kept or discarded in Collect."];
    if (inPhase(state, "idle") && state.blind && view !== "evaluate") return ["This waits until the trial is over."];
    if (state.activity === view || link.trouble || inPhase(state, "idle", "review", "stopped", "fault")) return null;
    return state.phase === "paused" ? [`An episode is paused in ${where}.`, true] : [`The arm is in use in ${where}.`];
  };
  return live(".row.small.muted", reason, (why) => why && [why[0], why[1] && action("End it", "end")]);
}

/** The instruction of the episode under way, which can be changed as it runs, and what the policy says of it. */
function episodeNotes(activity) {
  const underWay = (state) => during(activity, state, "running", "paused", "ready") && !!state.episode;
  const field = el("textarea", { rows: 2, dir: "auto", title: "Enter applies it, without a pause" });
  const show = () => (field.value = link.state.episode?.instruction ?? "");
  field.addEventListener("keydown", async (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    const instruction = field.value;
    field.blur(); // Or Space would not pause.
    await link.send("instruct", { instruction });
    show();
  });
  field.addEventListener("blur", show);
  const form = el(".form", el("label.wide", el("span", "Task of this episode"), field));
  watch(underWay, (there) => (form.hidden = !there));
  watch(
    (state) => state.episode?.instruction,
    () => document.activeElement === field || show(),
  );
  const texts = live(
    ".stack.tight",
    (state) => underWay(state) && Object.entries(state.episode.texts),
    (pairs) =>
      pairs && pairs.map(([name, text]) => el("p.small.text", el("span.muted", `${name}: `), el("bdi", text))),
  );
  return [form, texts];
}

const scoreActions = (options) => [
  action("Success", "score", { fields: { outcome: "success" }, key: "S", ...options }),
  action("Failure", "score", { fields: { outcome: "failure" }, key: "F", ...options }),
  action("Redo", "score", { fields: { outcome: "redo" }, key: "R", ...options }),
];

const keyboardHelp = () =>
  live(
    "p.small.muted",
    (state) => state.piloted && state.robot.teleop === "keys",
    (steering) =>
      steering && [
        el("kbd", "←"),
        " ",
        el("kbd", "→"),
        " choose a joint, ",
        el("kbd", "↑"),
        " ",
        el("kbd", "↓"),
        " move it, ",
        el("kbd", "["),
        " ",
        el("kbd", "]"),
        " close and open the gripper.",
      ],
  );

/** The pictures, with `others` beside them, and under them what the monitor has to say. */
function cameras({ robot }, ...others) {
  const figures = [...robot.cameras, ...robot.depths].map((name) => {
    const overlay = new SurpriseOverlay();
    const image = el("img", { alt: `Camera ${name}`, decoding: "sync" });
    let shown = 0;
    // A picture is loaded out of sight first, so that it and its map change in the same paint.
    function show(number, src, map) {
      const loaded = new Image();
      loaded.onload = () => {
        if (number < shown) return;
        [shown, image.src] = [number, src];
        figure.style.setProperty("--aspect", loaded.naturalWidth / loaded.naturalHeight);
        overlay.draw(map, loaded.naturalWidth, loaded.naturalHeight);
      };
      loaded.src = src;
    }
    const caption = live(
      "figcaption",
      () => Object.hasOwn(link.scales, name) && link.scales[name],
      (scale) => (scale ? `${name}, ${scale}` : name),
    );
    const figure = el("figure", image, overlay.node, caption);
    watch(
      () => [link.picturesSeen, location.hash],
      () => {
        if (!link.pictures[name] || !figure.offsetParent) return;
        const map = Object.hasOwn(link.surprise, name) ? link.surprise[name] : undefined;
        show(link.picturesSeen, `data:image/jpeg;base64,${link.pictures[name]}`, map);
      },
    );
    return figure;
  });
  const legend = SurpriseOverlay.legend();
  const held = el("span", "It is shown as it was at the call.");
  legend.append(held);
  // Once there, it stays, so that the page does not jump with every map that comes and goes.
  let hasHadMap = false;
  watch(
    ({ called }) => [(hasHadMap ||= Object.keys(link.surprise).length > 0), called],
    ([there, called]) => ([legend.hidden, held.hidden] = [!there, !called]),
  );
  const notice = live(
    ".notice.warn",
    (state) => state.monitor_notice,
    (words) => words && [el("b", "Monitor: "), words],
  );
  const pictures = figures.length ? figures : el(".empty", "This robot has no cameras.");
  return el(".stack.tight", el(".cameras", pictures, others), legend, notice);
}

const outcomeChip = (outcome) =>
  ui.chip(outcome ?? "cut short", { success: "good", failure: "bad" }[outcome] ?? "warn");
const folderNote = (folder) =>
  folder && el("span.small.muted.path", { title: folder }, folder.split(/[/\\]/).slice(-2).join("/"));
