// The Debug view's plots: the last ticks, and a previewed chunk.
"use strict";

const REDRAW_MS = 250;
const MOST_READINGS = 24;
const seriesColor = (index) => `series-${(index % 6) + 1}`;
let plotLibrary;
const needPlots = () => (plotLibrary ??= ui.loadScript("/static/plotly.min.js"));

const DARK = matchMedia("(prefers-color-scheme: dark)");

/**
 * A card with one plot. `pick(state)` says what it shows, and `series(state)` gives {series, range, layout}.
 * An `exact` plot is hidden until it has been drawn for the present pick.
 */
function plotCard({ title, aside, legend, empty, pick, series, exact = false }) {
  const plot = new ui.TimePlot({ height: 128, left: 40 });
  const blank = live(".empty.blank", empty, (words) => words);
  const wanted = () => JSON.stringify([pick(link.state), DARK.matches, plot.node.clientWidth]);
  const isDue = () => !empty(link.state) && !document.hidden && plot.node.offsetParent && drawn !== wanted();
  const hideIfOld = () => exact && (plot.area.style.visibility = drawn === wanted() ? "" : "hidden");
  let drawn;
  let drawing = false;
  async function redraw() {
    drawing = true;
    await needPlots();
    while (isDue()) {
      const [now, shown] = [wanted(), series(link.state)];
      await plot.draw(shown.series, shown.range, { ...shown.layout, width: plot.node.clientWidth });
      drawn = now;
      hideIfOld();
      await new Promise((done) => setTimeout(done, REDRAW_MS));
    }
    drawing = false;
  }
  // At every update, since a card that was out of sight when its data changed has yet to be drawn.
  watchers.push((state) => {
    plot.node.hidden = !!empty(state);
    hideIfOld();
    if (!drawing && isDue()) redraw();
  });
  return ui.card({ title, aside }, blank, plot.node, legend);
}

function tickPlots({ robot }) {
  const newest = () => link.ticks.at(-1)?.serial;
  const seconds = (ticks) => ticks.map(({ serial }) => (serial - newest()) / robot.rate_hz);
  // A line that ran on from one episode to the next would look like a jump of the arm.
  const broken = (values) => values.flatMap((value, n) => (link.ticks[n].first ? [null, value] : [value]));
  const line = (name, color, value, more) => ({
    name,
    color,
    x: broken(seconds(link.ticks)),
    y: broken(link.ticks.map(value)),
    ...more,
  });
  const marks = (name, color, ticks, value, symbol) => {
    const trace = { mode: "markers", marker: { color: ui.color(color), size: 6, symbol } };
    return { name, color, x: seconds(ticks), y: ticks.map(value), trace };
  };
  const last = (key, format) =>
    live(
      "span.figure",
      () => link.ticks.findLast((tick) => tick[key] != null)?.[key],
      (x) => x != null && format(x),
    );
  const card = (title, aside, key, series, missing = () => "") =>
    plotCard({
      title,
      aside,
      legend: ui.legend(key),
      pick: newest,
      empty: (state) =>
        state.blind
          ? "Hidden until the trial is over."
          : missing(state) || (newest() ? "" : "Nothing has run yet."),
      series: () => ({
        series: series(),
        range: [-Math.max(90, link.ticks.length) / robot.rate_hz, 0.05],
        layout: { yaxis: { rangemode: "tozero" } },
      }),
    });
  const joints = robot.state.map((name, index) => ({ name, color: seriesColor(index) }));
  const having = (test) => link.ticks.filter(test);
  const curvesCard = (title, aside, labels, read) => {
    const key = labels.map((name, index) => ({ name, color: seriesColor(index) }));
    const lines = () => key.map(({ name, color }) => line(name, color, (tick) => read(tick)?.[name] ?? null));
    return card(title, aside, labels.length > 1 ? key : [], lines);
  };
  // Sensors, rewards and extra values get their cards when they first come.
  const readings = el(".pair", { hidden: true });
  const carded = new Set();
  const add = (group, title, values, read, aside = () => null) => {
    const id = JSON.stringify([group, title, Object.keys(values)]);
    if (carded.has(id) || carded.size >= MOST_READINGS) return;
    carded.add(id);
    readings.hidden = false;
    readings.append(curvesCard(title, aside(), Object.keys(values), read));
  };
  const total = () =>
    live(
      "span.figure",
      (state) => state.episode?.reward,
      (sum) => sum != null && `${+sum.toPrecision(4)} in this episode`,
    );
  let examined = 0;
  watch(newest, () => {
    for (const { sensors, reward, extras } of link.ticks.filter(({ serial }) => serial > examined)) {
      for (const [name, values] of Object.entries(sensors))
        add("sensor", [name, robot.sensors[name]].filter(Boolean).join(", "), values, (t) => t.sensors[name]);
      if (reward != null) add("reward", "Reward", { reward }, (tick) => tick, total);
      for (const [name, values] of Object.entries(extras))
        add("extra", `${name}, from the policy`, values, (tick) => tick.extras[name]);
    }
    examined = newest() ?? 0;
  });
  return {
    readings,
    joints: card("Measured joints", null, joints, () =>
      joints.map(({ name, color }, i) => line(name, color, (tick) => tick.state[i])),
    ),
    latency: card(
      "Latency, ms",
      last("reply_ms", (ms) => `${ms.toFixed(0)} ms a reply`),
      [
        { name: "age of the action's observation", color: "series-1" },
        { name: "reply", color: "series-2", symbol: "circle" },
        { name: "stall", color: "bad", symbol: "square" },
      ],
      () => [
        line("age", "series-1", (tick) => tick.age_ms),
        marks(
          "reply",
          "series-2",
          having((tick) => tick.reply_ms != null),
          (tick) => tick.reply_ms,
          "circle",
        ),
        marks(
          "stall",
          "bad",
          having((tick) => tick.stalled),
          () => 0,
          "square",
        ),
      ],
    ),
    monitor: card(
      "Monitor",
      last("score", (score) => score.toPrecision(2)),
      [
        { name: "score", color: "series-3" },
        { name: "threshold", color: "muted", dash: "dash" },
        { name: "alarm", color: "bad", symbol: "x" },
      ],
      () => [
        line("score", "series-3", (tick) => tick.score),
        line("threshold", "muted", (tick) => tick.threshold, { dash: "dash" }),
        marks(
          "alarm",
          "bad",
          having((tick) => tick.alarm),
          (tick) => tick.score ?? 0,
          "x",
        ),
      ],
      ({ settings }) => (settings.monitored ? "" : "No monitor. Start with monitor=latent."),
    ),
  };
}

/** Each channel's change from where the arm is held. What a commit would not play is shaded. */
function chunkPlot({ robot }) {
  const key = (channels) => channels.map((name, index) => ({ name, color: seriesColor(index) }));
  return plotCard({
    title: "Previewed chunk, change from now",
    legend: live(
      "div",
      (state) => state.debug.preview?.channels,
      (channels) => channels && ui.legend(key(channels)),
    ),
    pick: (state) => state.debug.preview?.number,
    exact: true,
    empty: (state) => (state.debug.preview ? "" : "No preview."),
    series({ debug: { preview } }) {
      const { channels, commands, plays } = preview;
      const x = commands.map((_, row) => row / robot.rate_hz);
      const later = {
        type: "rect",
        yref: "paper",
        x0: x[plays],
        x1: x.at(-1),
        y0: 0,
        y1: 1,
        layer: "below",
        line: { width: 0 },
      };
      return {
        series: key(channels).map((series, i) => ({
          ...series,
          x,
          y: commands.map((row) => row[i] - commands[0][i]),
        })),
        range: [0, x.at(-1)],
        layout: { shapes: [{ ...later, fillcolor: ui.color("sunken") }] },
      };
    },
  });
}
