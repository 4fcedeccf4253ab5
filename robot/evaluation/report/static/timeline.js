// What happened when in an episode: requests, chunks, stalls, clips and alarms, a lane for each.
"use strict";

/** By their names in a trace's `marks`. Some lanes are shown even when empty, since that says something too. */
const MARKS = {
  starting: { lane: "chunks", text: "waiting for the first chunk", color: "line", tone: "" },
  stalled: { lane: "stalls", text: "stalled", color: "warn", tone: "warn", always: true },
  clipped: { lane: "clips", text: "clipped", color: "series-5", tone: "warn", always: true },
  unreachable: { lane: "out of reach", text: "out of reach", color: "series-6", tone: "warn" },
  alarm: { lane: "alarms", text: "alarm", color: "bad", tone: "bad", always: true },
  disturbed: { lane: "disturbances", text: "disturbed", color: "series-4", tone: "info" },
  piloted: { lane: "teleoperator", text: "teleoperated", color: "series-3", tone: "info" },
};
const LANE_PX = 17;
const INSTRUCTED = { text: "new instruction", tone: "info" };
/** Quotes keep a policy's own name for a text apart from the other lanes. */
const textLane = (name) => `“${name}”`;

function lanesOf(trace) {
  const shown = Object.entries(MARKS).filter(([name, { always }]) => always || trace.marks[name].length);
  const worded = [trace.instructions.length && "instruction", ...trace.texts.map(([, , name]) => textLane(name))];
  return [...new Set([...worded.filter(Boolean), "requests", "chunks", ...shown.map(([, { lane }]) => lane)])];
}

/** The series and the layout with which a `ui.TimePlot` draws the timeline. */
function timeline(trace, color) {
  const lanes = lanesOf(trace);
  const milliseconds = (ticks) => `${Math.round((1000 * ticks) / trace.rate_hz)} ms`;
  const bars = (lane, color, spans, opacity = 1) => ({
    name: lane,
    color,
    x: spans.map(([start, end]) => (end - start) / trace.rate_hz),
    y: spans.map(() => lanes.indexOf(lane)),
    trace: {
      type: "bar",
      orientation: "h",
      // A tick's bar is centred on its time, since a click seeks to the nearest tick.
      base: spans.map(([start]) => (start - 0.5) / trace.rate_hz),
      width: 0.66,
      marker: { color: ui.color(color), opacity, line: { width: 0.5, color: ui.color(color) } },
      hovertext: spans.map(([, , words]) => words),
      hoverinfo: "text",
    },
  });
  // A request that is answered at once still gets a sliver.
  const requests = trace.requests.map(([asked, played], n) => [
    asked,
    Math.max(played ?? 0, asked + 0.4),
    played === null
      ? `Request ${n} was never executed`
      : `Request ${n} took effect after ${milliseconds(played - asked)}`,
  ]);
  const chunks = trace.chunks.map(([start, end, n, row]) => [
    start,
    end,
    `Chunk ${n}, actions ${row} to ${row + end - start - 1}`,
  ]);
  const marks = Object.entries(MARKS).map(([name, { lane, text, color }]) =>
    bars(
      lane,
      color,
      trace.marks[name].map(([start, end]) => [start, end, `${text}, ${milliseconds(end - start)}`]),
    ),
  );
  const worded = (lane, color, spans) => {
    const safe = spans.map(([start, end, text]) => [start, end, ui.plotText(text)]);
    const { trace: bar, ...series } = bars(
      lane,
      color,
      safe,
      spans.map((_, n) => (n % 2 ? 0.2 : 0.4)),
    );
    const label = { textposition: "inside", insidetextanchor: "start", textangle: 0 };
    const textfont = { color: ui.color("text"), size: 10 };
    return { ...series, trace: { ...bar, ...label, width: 0.95, text: bar.hovertext, textfont } };
  };
  const texts = [...new Set(trace.texts.map(([, , name]) => name))].map((name) =>
    worded(
      textLane(name),
      "series-3",
      trace.texts.filter((each) => each[2] === name).map(([start, end, , text]) => [start, end, text]),
    ),
  );
  const series = [
    worded("instruction", "series-4", trace.instructions),
    ...texts,
    bars(
      "requests",
      "muted",
      requests,
      trace.requests.map(([, played]) => (played === null ? 0.25 : 0.7)),
    ),
    bars(
      "chunks",
      color,
      chunks,
      chunks.map((_, n) => (n % 2 ? 0.45 : 0.85)),
    ),
    ...marks,
  ];
  const ticktext = lanes.map((lane) => ui.plotText(lane.length > 16 ? `${lane.slice(0, 15)}…` : lane));
  const yaxis = { tickvals: lanes.map((_, n) => n), ticktext, range: [lanes.length - 0.5, -0.5] };
  return [series.filter(({ x }) => x.length), { barmode: "overlay", hovermode: "closest", yaxis }];
}

/** Chips that say what the arm was doing at a tick. */
function stateAt(trace, tick) {
  const covers = ([start, end]) => start <= tick && tick < end;
  const chunk = trace.chunks.find(covers);
  const marks = Object.entries(MARKS).filter(([name]) => trace.marks[name].some(covers));
  return [
    chunk && ui.chip(`chunk ${chunk[2]}, action ${chunk[3] + tick - chunk[0]}`),
    marks.map(([, { text, tone }]) => ui.chip(text, tone)),
    trace.instructions.filter(covers).map(([, , text]) => el("bdi.small.wrap", `“${text}”`)),
    trace.texts.filter(covers).map(([, , name, text]) => el("bdi.small.muted.wrap", `${name}: ${text}`)),
  ];
}

/** Alarms, disturbances and the like as {tick, name, words}, in order. Without a trace, the result has some. */
function eventsOf({ result }, trace) {
  const spans = ["stalled", "clipped", "unreachable", "piloted"].flatMap((name) =>
    (trace?.marks[name] ?? []).map(([tick, end]) => ({
      tick,
      name,
      words: `for ${plural(end - tick, "tick")}`,
    })),
  );
  return [
    ...result.disturbance_ticks.map((tick) => ({ tick, name: "disturbed", words: "" })),
    ...result.alarm_ticks.map((tick, n) => ({ tick, name: "alarm", words: result.alarm_causes[n] ?? "" })),
    ...result.instruction_changes.map(([tick, words]) => ({ tick, name: "instructed", words })),
    ...spans,
  ].sort((first, second) => first.tick - second.tick);
}
