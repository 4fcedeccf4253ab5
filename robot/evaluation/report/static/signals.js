// The plots of one or two episodes. They share a time axis, a zoom and a cursor.
"use strict";

const KINDS = {
  requested: { color: "series-2", dash: "dot", width: 2 },
  sent: { color: "series-1", dash: "solid", width: 1.5, paired: "dash" },
  measured: { color: "text", dash: "solid", width: 1, paired: "solid" },
};

class Plots {
  #plots = [];

  /** `sides` are {trace, side}, where `side` is 0 or 1 in a pair, and null for an episode alone. */
  constructor(sides, player, signal) {
    Object.assign(this, { sides, player });
    this.isPair = sides[0].side !== null;
    this.kinds = new Set(this.isPair ? ["measured"] : Object.keys(KINDS));
    this.reset = el("button.small", { hidden: true, onclick: () => this.zoom(null) }, "Reset zoom");
    this.nodes = [this.#timelines(), this.#monitor(), ...this.#readings(), this.#joints()];
    player.watchers.push((seconds) => this.#plots.forEach(({ plot }) => plot.cursor(seconds)));
    signal.addEventListener("abort", () => this.#plots.forEach(({ plot }) => plot.dispose()));
  }

  /** Draw a range of seconds, or for null the whole. */
  zoom(range) {
    this.zoomed = range;
    this.reset.hidden = !range;
    for (const { plot, content } of this.#plots) {
      const [series, layout] = content();
      plot.draw(series, range ?? [0, this.player.length_s], layout);
      plot.cursor(this.player.seconds);
    }
  }

  #add(options, content) {
    const onSeek = (seconds) => this.player.seek(seconds);
    const plot = new ui.TimePlot({ ...options, onSeek, onZoom: (range) => this.zoom(range) });
    this.#plots.push({ plot, content });
    return plot.node;
  }

  #line({ trace, side }, name, y, look) {
    const x = y.map((_, tick) => tick / trace.rate_hz);
    if (!this.isPair) return { ...look, name, x, y };
    return {
      name: `${SIDES[side]} ${name}`,
      x,
      y,
      color: `series-${side + 1}`,
      dash: look.paired ?? look.dash,
    };
  }

  #timelines() {
    const one = ({ trace, side }) =>
      el(
        ".timeline",
        this.isPair && sideBadge(side),
        this.#add({ height: 26 + LANE_PX * lanesOf(trace).length, left: 104 }, () =>
          timeline(trace, `series-${(side ?? 0) + 1}`),
        ),
      );
    const hint = el("span.small.muted", "Click to seek, drag to zoom");
    return ui.card({ title: "Timeline", aside: [this.reset, hint] }, this.sides.map(one));
  }

  #monitor() {
    const looks = { score: { color: "series-1" }, threshold: { color: "bad", dash: "dash" } };
    const series = this.sides
      .filter(({ trace }) => trace.score.length)
      .flatMap((side) =>
        Object.entries(looks).map(([name, look]) => this.#line(side, name, side.trace[name], look)),
      );
    if (!series.length) return null;
    const plot = this.#add({ height: 88, left: 104 }, () => [series, { yaxis: { rangemode: "tozero" } }]);
    return ui.card({ title: "Monitor", aside: ui.legend(series) }, plot);
  }

  /** A card each for the sensors, the reward and the policy's extra values. In a pair, B's lines are dashed. */
  #readings() {
    const all = this.sides.flatMap((side) => side.trace.plots.map((plot) => ({ ...plot, side })));
    const one = (plots) => {
      const labels = [...new Set(plots.flatMap(({ curves }) => Object.keys(curves)))];
      const isSingle = labels.length === 1;
      const colorOf = (label) => `series-${(labels.indexOf(label) % 6) + 1}`;
      const series = plots.flatMap(({ side, curves }) =>
        Object.entries(curves).map(([label, y]) => ({
          ...this.#line(side, label, y, { color: "series-1" }),
          ...(!isSingle && { color: colorOf(label), dash: side.side ? "dash" : "solid" }),
        })),
      );
      return el(
        ".signal",
        el(
          ".row.small",
          el("b.wrap", plots[0].name),
          el("span.muted", plots[0].unit),
          !isSingle && ui.legend(labels.map((name) => ({ name, color: colorOf(name) }))),
        ),
        this.#add({ height: 104, left: 44 }, () => [series]),
      );
    };
    return [...new Set(all.map(({ group }) => group))].map((title) => {
      const plots = all.filter(({ group }) => group === title);
      const names = [...new Set(plots.map(({ name }) => name))];
      return ui.card(
        { title },
        el(
          ".signals",
          names.map((name) => one(plots.filter((plot) => plot.name === name))),
        ),
      );
    });
  }

  #joints() {
    const key = ({ name, unit }) => JSON.stringify([name, unit]);
    const signals = new Map(
      this.sides.flatMap(({ trace }) => trace.signals.map((signal) => [key(signal), signal])),
    );
    const linesOf = (wanted) =>
      this.sides.flatMap((side) => {
        const signal = side.trace.signals.find((other) => key(other) === key(wanted)) ?? {};
        // A step or a velocity has no measurement, and shows what was sent in its place.
        const isShown = (kind) =>
          this.kinds.has(kind) || (kind === "sent" && !signal.measured && this.isPair);
        const kinds = Object.entries(KINDS).filter(([kind]) => signal[kind] && isShown(kind));
        return kinds.map(([kind, look]) => this.#line(side, kind, signal[kind], look));
      });
    const one = (signal) =>
      el(
        ".signal",
        el(".small", el("b", signal.name), " ", el("span.muted", signal.unit)),
        this.#add({ height: 104, left: 44 }, () => [linesOf(signal)]),
      );
    return ui.card(
      { title: "Joints", aside: Object.keys(KINDS).map((kind) => this.#switch(kind)) },
      el(".signals", [...signals.values()].map(one)),
    );
  }

  #switch(kind) {
    const onchange = ({ target }) => {
      this.kinds[target.checked ? "add" : "delete"](kind);
      report.whenDrawable(() => this.zoom(this.zoomed));
    };
    const { color, dash, paired } = KINDS[kind];
    const look = this.isPair ? { color: "muted", dash: paired ?? dash } : { color, dash };
    return el(
      "label.switch",
      el("input", { type: "checkbox", checked: this.kinds.has(kind), onchange }),
      ui.legend([{ name: kind, ...look }]),
    );
  }
}
