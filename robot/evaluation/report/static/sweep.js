// A sweep's success, time to success and stalls. Success alone would flatter a cell that waits for every reply.
"use strict";

function sweepPlots({ name, keys, cells }) {
  const points = cells.map(([number, values]) => ({ number, values, run: report.content.runs[number] }));
  const scored = points.filter(({ run }) => run.summary.episodes);
  if (!scored.length || !keys.length) return null;
  const along = keys.includes("latency_ms") ? "latency_ms" : keys.at(-1);
  const label = (values, names) => names.map((key) => `${key}=${values[key]}`).join(", ");
  const groups = new Map();
  for (const point of scored) {
    const group = label(
      point.values,
      keys.filter((key) => key !== along),
    );
    groups.set(group, [...(groups.get(group) ?? []), point]);
  }
  const series = [...groups].map(([name, members], n) => ({
    name,
    members,
    color: `series-${(n % 6) + 1}`,
    dash: ["solid", "dash", "dot"][Math.floor(n / 6) % 3],
    marker: ["circle", "square", "diamond"][Math.floor(n / 6) % 3],
  }));
  const isNumeric = scored.every(({ values }) => values[along].trim() && Number.isFinite(+values[along]));

  const card = (title, xOf, mode, xaxis, { yOf, yaxis, note }) => {
    const area = el(".sweep");
    const traces = () => {
      const crowds = new Map();
      return series.map((line) => sweepTrace(line, xOf, yOf, mode, crowds, (values) => label(values, keys)));
    };
    const layout = { margin: { l: 48, r: 12, t: 4, b: 44 }, hovermode: "closest", yaxis };
    // Lines that share an x are set a little apart, so that their intervals can be told from each other.
    const apart = mode.includes("lines") ? { scattermode: "group", scattergap: 0.88 } : {};
    report.whenDrawable(async () => {
      await ui.plot(area, traces(), { ...layout, ...apart, xaxis: { fixedrange: true, ...xaxis } });
      area.on("plotly_click", ({ points }) => report.go({ view: "episodes", run: points[0].customdata }));
    });
    report.visit.signal.addEventListener("abort", () => area.data && Plotly.purge(area));
    const key = series.map((line) => ({ ...line, symbol: mode === "markers" ? line.marker : null }));
    return ui.card(
      { title, aside: el("span.small.muted", `${name} · ${note}`) },
      series.length > 1 && ui.legend(key),
      area,
    );
  };
  const isLatency = along === "latency_ms";
  const swept = (what, measure) =>
    card(
      `${what} against ${isLatency ? "latency" : along}`,
      ({ values }) => (isNumeric ? +values[along] : ui.plotText(values[along])),
      isNumeric ? "lines+markers" : "markers",
      {
        title: { text: isLatency ? "injected latency, ms" : ui.plotText(along) },
        ...(isNumeric
          ? { tickvals: [...new Set(scored.map(({ values }) => +values[along]))] }
          : { type: "category" }),
      },
      measure,
    );
  const success = {
    yOf: successRate,
    yaxis: { range: [-0.08, 1.08], tickformat: ".0%", dtick: 0.25 },
    note: "95% intervals",
  };
  const calls = { title: { text: "policy calls per 100 ticks" }, rangemode: "tozero" };
  return [
    el(
      ".halves",
      swept("Success", success),
      card("Success against policy calls", ({ run }) => run.summary.calls_per_100_ticks, "markers", calls, success),
    ),
    el(
      ".halves",
      swept("Time to success", {
        yOf: ({ summary: { mean_ticks_to_success: ticks }, setup }) => ticks && ticks / setup.rate_hz,
        yaxis: { rangemode: "tozero", ticksuffix: " s" },
        note: "mean of the successes",
      }),
      swept("Stalls", {
        yOf: ({ summary }) => summary.stalled_ticks / Math.max(summary.ticks, 1),
        yaxis: { tickformat: ".0%", autorangeoptions: { include: [-0.01, 0.1] } },
        note: "share of ticks",
      }),
    ),
  ];
}

/** `crowds` counts the points at each place. One that would hide another is drawn as a ring around it. */
function sweepTrace({ name, members, color, dash, marker }, xOf, yOf, mode, crowds, label) {
  const points = [...members].sort((first, second) => xOf(first) - xOf(second) || 0);
  const each = (value) => points.map(({ run }) => value(run));
  const rounded = (value) => (typeof value === "number" ? +value.toPrecision(2) : value);
  const rings = points.map((point) => {
    const place = JSON.stringify([rounded(xOf(point)), rounded(yOf(point.run))]);
    return crowds.set(place, (crowds.get(place) ?? -1) + 1).get(place);
  });
  const words = (run) =>
    `${run.successes} of ${run.summary.episodes} (${ui.range(run.interval)}) in ${secondsToSuccess(run)}, ` +
    `${shareOfTicks(run, run.summary.stalled_ticks)} stalled`;
  return {
    x: points.map(xOf),
    y: each(yOf),
    customdata: points.map(({ number }) => number),
    hovertext: points.map(({ run, values }) => `${ui.plotText(label(values))}<br>${ui.plotText(words(run))}`),
    hoverinfo: "text",
    mode,
    offsetgroup: name,
    line: { color: ui.color(color), dash, width: 2 },
    marker: {
      color: ui.color(color),
      opacity: 1,
      size: rings.map((ring) => 8 + 7 * ring),
      symbol: rings.map((ring) => (ring ? `${marker}-open` : marker)),
      line: { width: 2, color: ui.color(color) },
    },
    error_y: {
      visible: yOf === successRate,
      array: each((run) => run.interval[1] - successRate(run)),
      arrayminus: each((run) => successRate(run) - run.interval[0]),
      color: `${ui.color(color)}80`,
      thickness: 1.5,
      width: 0,
    },
  };
}
