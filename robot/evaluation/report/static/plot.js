// Plots in the page's colours. They need ui.js, and plotly.min.js by the time that one is drawn.
// A colour is the name of a token, such as "series-1" or "muted".
"use strict";

ui.color = (token) => getComputedStyle(document.documentElement).getPropertyValue(`--${token}`).trim();

/** Plotly reads tags and entities in its labels. */
ui.plotText = (text) => `${text}`.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** Plotly.react with the page's look. `xaxis` and `yaxis` are laid over the defaults. */
ui.plot = (node, traces, { xaxis, yaxis, ...layout }) => {
  const line = ui.color("line");
  const axis = { gridcolor: ui.color("sunken"), linecolor: line, zeroline: false, ticklabelstandoff: 4 };
  const look = {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: ui.color("font"), size: 11, color: ui.color("muted") },
    hoverlabel: {
      bgcolor: ui.color("surface"),
      bordercolor: line,
      font: { color: ui.color("text") },
      namelength: -1,
    },
    showlegend: false,
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, fixedrange: true, ...yaxis },
  };
  const config = { displayModeBar: false, responsive: true, showTips: false, doubleClick: "reset" };
  return Plotly.react(node, traces, { ...look, ...layout }, config);
};

/** The key to some series, each {name, color, dash?}, or for markers {name, color, symbol}, by Plotly's names. */
ui.legend = (series) =>
  ui.el(
    ".legend",
    series.map(({ name, color, dash, symbol }) => {
      const style = {
        color: `var(--${color})`,
        borderTopStyle: { dot: "dotted", dash: "dashed" }[dash] ?? "solid",
      };
      return ui.el("span", ui.el(`i.${symbol ?? ""}`, { style }), name);
    }),
  );

/** Series against seconds, with a cursor. Put `node` in the page, then call `draw` as often as the data change. */
ui.TimePlot = class {
  /** A click calls `onSeek(seconds)`. With `onZoom(range)`, a drag asks for a range and a double click for null. */
  constructor({ height = 130, left = 48, onSeek, onZoom } = {}) {
    this.margin = { l: left, r: 8, t: 4, b: 22 };
    this.height = height;
    this.onZoom = onZoom;
    this.area = ui.el("div", { style: { height: `${height}px` } });
    const style = { top: `${this.margin.t}px`, bottom: `${this.margin.b}px` };
    this.line = ui.el(".cursor", { hidden: true, style });
    this.node = ui.el(".plot", this.area, this.line);
    if (onSeek) this.node.addEventListener("click", (event) => this.#seek(event, onSeek));
  }

  /** Each series is {name, x, y, color, dash?, width?, trace?}. `trace` and `layout` are laid over Plotly's. */
  async draw(series, range, layout = {}) {
    this.range = range;
    const traces = series.map(({ name, x, y, color, dash, width = 1.5, trace }) => ({
      name: ui.plotText(name),
      x,
      y,
      mode: "lines",
      line: { color: ui.color(color), dash, width },
      ...trace,
    }));
    const xaxis = {
      range: [...range],
      ticksuffix: " s",
      hoverformat: ".2f",
      fixedrange: !this.onZoom,
      showspikes: false,
    };
    const yaxis = { nticks: 4, hoverformat: ".4~g", ...layout.yaxis };
    const { height, margin } = this;
    await ui.plot(this.area, traces, {
      height,
      margin: { ...margin },
      hovermode: "x unified",
      ...layout,
      xaxis,
      yaxis,
    });
    if (this.onZoom) {
      this.area.removeAllListeners("plotly_relayout");
      this.area.removeAllListeners("plotly_doubleclick");
      this.area.on("plotly_relayout", (change) => {
        if ("xaxis.range[1]" in change) this.onZoom([...this.area.layout.xaxis.range]);
      });
      this.area.on("plotly_doubleclick", () => setTimeout(() => this.onZoom(null)));
    }
  }

  /** Move the cursor. This draws nothing again, so it can be called for every frame. */
  cursor(seconds) {
    if (!this.range) return;
    const share = (seconds - this.range[0]) / (this.range[1] - this.range[0]);
    const { l, r } = this.margin;
    this.line.hidden = !(share >= 0 && share <= 1);
    this.line.style.left = `calc(${l}px + (100% - ${l + r}px) * ${share})`;
  }

  /** Let go of what Plotly holds, when the plot leaves the page. */
  dispose() {
    if (this.range) Plotly.purge(this.area);
  }

  #seek(event, onSeek) {
    const box = this.node.getBoundingClientRect();
    const share = (event.clientX - box.left - this.margin.l) / (box.width - this.margin.l - this.margin.r);
    if (this.range && share >= 0 && share <= 1)
      onSeek(this.range[0] + share * (this.range[1] - this.range[0]));
  }
};
