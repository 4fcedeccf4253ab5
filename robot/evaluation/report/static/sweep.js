// A sweep's success rates, against latency and against policy calls.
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

  const card = (title, xOf, mode, xaxis) => {
    const area = el(".sweep");
    const traces = () => series.map((line) => sweepTrace(line, xOf, mode, (values) => label(values, keys)));
    const yaxis = { range: [-0.04, 1.04], tickformat: ".0%", dtick: 0.25 };
    const layout = { margin: { l: 44, r: 12, t: 4, b: 44 }, hovermode: "closest", yaxis };
    // Lines that share an x are set a little apart, so that their intervals can be told from each other.
    const apart = mode.includes("lines") ? { scattermode: "group", scattergap: 0.88 } : {};
    report.whenDrawable(async () => {
      await ui.plot(area, traces(), { ...layout, ...apart, xaxis: { fixedrange: true, ...xaxis } });
      area.on("plotly_click", ({ points }) => report.go({ view: "episodes", run: points[0].customdata }));
    });
    report.visit.signal.addEventListener("abort", () => area.data && Plotly.purge(area));
    const key = series.map((line) => ({ ...line, symbol: mode === "markers" ? line.marker : null }));
    return ui.card(
      { title, aside: el("span.small.muted", `${name} · 95% intervals`) },
      series.length > 1 && ui.legend(key),
      area,
    );
  };
  const isLatency = along === "latency_ms";
  return el(
    ".halves",
    card(
      `Success against ${isLatency ? "latency" : along}`,
      ({ values }) => (isNumeric ? +values[along] : ui.plotText(values[along])),
      isNumeric ? "lines+markers" : "markers",
      {
        title: { text: isLatency ? "injected latency, ms" : ui.plotText(along) },
        ...(isNumeric
          ? { tickvals: [...new Set(scored.map(({ values }) => +values[along]))] }
          : { type: "category" }),
      },
    ),
    card("Success against policy calls", ({ run }) => run.summary.calls_per_100_ticks, "markers", {
      title: { text: "policy calls per 100 ticks" },
      rangemode: "tozero",
    }),
  );
}

function sweepTrace({ name, members, color, dash, marker }, xOf, mode, label) {
  const points = [...members].sort((first, second) => xOf(first) - xOf(second) || 0);
  const each = (value) => points.map(({ run }) => value(run));
  return {
    x: points.map(xOf),
    y: each(successRate),
    customdata: points.map(({ number }) => number),
    hovertext: points.map(
      ({ run, values }) =>
        `${ui.plotText(label(values))}<br>${run.successes} of ${run.summary.episodes} (${ui.range(run.interval)})`,
    ),
    hoverinfo: "text",
    mode,
    offsetgroup: name,
    line: { color: ui.color(color), dash, width: 2 },
    marker: { color: ui.color(color), size: 8, symbol: marker },
    error_y: {
      array: each((run) => run.interval[1] - successRate(run)),
      arrayminus: each((run) => successRate(run) - run.interval[0]),
      color: `${ui.color(color)}80`,
      thickness: 1.5,
      width: 0,
    },
  };
}
