// What is on every view: the tabs, the arm's status, the stop button, notices and the keys.
"use strict";

const TABS = { debug: "Debug", collect: "Collect", evaluate: "Evaluate", results: "Results" };
const PHASES = {
  idle: ["Holding", ""],
  moving: ["Moving", "good"],
  running: ["Running", "good"],
  planning: ["Predicting", "info"],
  stepping: ["Playing a step", "good"],
  ready: ["Waiting for the scene", "warn"],
  paused: ["Paused", "warn"],
  outcome: ["Waiting for the outcome", "warn"],
  review: ["Keep or discard", "warn"],
  stopped: ["Stopped", "bad"],
  fault: ["Fault", "bad"],
};
const STEERING = {
  ArrowLeft: "left",
  ArrowRight: "right",
  ArrowUp: "up",
  ArrowDown: "down",
  "[": "[",
  "]": "]",
};
const currentView = () => Object.keys(TABS).find((name) => location.hash.split("?")[0] === `#${name}`) ?? "debug";

const isMoving = ({ phase, steered }) =>
  ["running", "moving", "planning", "stepping"].includes(phase) || (phase === "ready" && steered);

function pressKey(event) {
  if (event.key === "Escape") return event.repeat || link.stop();
  const { state } = link;
  // A drop-down keeps the focus after it is closed unchanged, and must not keep Space from pausing.
  const typing = event.target.matches?.(event.key === " " ? "textarea" : "textarea, select");
  if (!state || typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const steers = state.piloted && state.robot.teleop === "keys" && STEERING[event.key];
  const pauses = event.key === " " && isMoving(state);
  if (steers || pauses) {
    event.preventDefault();
    return steers ? link.send("press", { key: steers }) : link.send("pause");
  }
  if (event.repeat || (event.key === "Enter" && event.target.matches?.("button, a"))) return;
  const buttons = [...document.querySelectorAll("main button[data-key]:enabled")];
  buttons.find((button) => button.dataset.key === event.key.toLowerCase() && button.offsetParent)?.click();
}

function banners({ fault, confirmed, robot, called, notice }) {
  const banner = (tone, words, button) => el(`.banner.${tone}`, { role: "alert" }, el("span", words), button);
  if (link.trouble) return banner("bad", link.trouble);
  if (fault?.clearable)
    return banner(
      "bad",
      fault.cause,
      action(fault.reason === "stop_input" ? "Clear the stop" : "Clear the fault", "clear"),
    );
  if (fault) return banner("bad", `${fault.cause} Put that right, and start the console again.`);
  if (called) return banner("warn", notice);
  const question = `Before '${robot?.name}' moves, at ${ui.percent(robot?.speed_scale)} speed: is the area clear, and the power switch within reach?`;
  return !confirmed && banner("warn", question, action("Yes, allow motion", "confirm"));
}

/** A refusal and a notice each have their own, so that neither hides the other. A click dismisses one. */
function toast(tone, pick, forget = () => {}) {
  const onclick = () => ((node.hidden = true), forget());
  const node = live(".toast", pick, (words) => words && el(`.notice.${tone}`, { role: "status", onclick }, words));
  return node;
}

function start() {
  const tabs = Object.entries(TABS).map(([name, text]) =>
    el("a", { href: `#${name}`, onclick: (event) => event.detail && event.target.blur() }, text),
  );
  const robotName = ({ name, simulated, rate_hz: rate }) =>
    `${simulated ? "simulation" : name} · ${+rate.toFixed(1)} Hz`;
  const status = ({ phase, activity, engaged }) => {
    if (link.trouble) return ["Offline", "bad"];
    if (phase === "idle" && !engaged) return ["Not yet engaged", ""];
    return [...PHASES[phase], !["idle", "stopped", "fault"].includes(phase) && activity];
  };
  ui.fill(
    document.querySelector(".head"),
    el(
      "header.topbar",
      el("span.brand", "policyloop"),
      el("nav.tabs", tabs),
      el(".push"),
      live("span.silence", link.silence, (s) => s > 0 && ui.chip(`No update for ${s} s`, "bad")),
      live(
        "span.muted.path",
        (state) => state.robot,
        (robot) => robot && robotName(robot),
      ),
      live("span.status", status, ([text, tone, activity]) =>
        ui.chip(activity && activity !== currentView() ? `${text} in ${TABS[activity]}` : text, tone),
      ),
      action("Stop", link.stop, {
        key: "Esc",
        kind: "danger.stop",
        title: "Hold the arm until this is cleared",
      }),
    ),
    live(
      "div",
      ({ fault, confirmed, called, notice }) => [link.trouble, fault, confirmed, called && notice],
      (_, state) => banners(state),
    ),
    el(
      ".toasts",
      toast("bad", () => link.refusal, () => (link.refusal = "")),
      toast("info", (state) => !state.called && state.notice),
    ),
  );
  let nodes;
  function update() {
    if (link.state && !nodes) {
      nodes = Object.fromEntries(Object.keys(TABS).map((name) => [name, views[name](link.state)]));
      ui.fill(document.querySelector("main"), Object.values(nodes));
    }
    Object.keys(TABS).forEach((name, index) => {
      tabs[index].toggleAttribute("aria-current", name === currentView());
      if (nodes) nodes[name].hidden = name !== currentView();
    });
    document.body.classList.toggle("stale", !!(link.trouble || link.silence()));
    for (const watcher of watchers) watcher(link.state ?? {});
  }
  link.wantsPictures = () => currentView() !== "results";
  link.announce = update;
  addEventListener("hashchange", () =>
    link.takeToken() ? location.reload() : ((link.refusal = ""), update()),
  );
  addEventListener("keydown", pressKey, true);
  DARK.addEventListener("change", update);
  setInterval(update, 1000); // A silent loop announces nothing.
  link.takeToken();
  link.connect();
  update();
}

start();
