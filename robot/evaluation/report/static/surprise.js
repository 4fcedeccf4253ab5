// The monitor's map of where it was surprised, over a camera's picture. The report and the console share it.
// data/surprise.py describes the map's text.
"use strict";

class SurpriseOverlay {
  static #LONGEST_SIDE = 640;
  node = ui.el("canvas.surprise", { hidden: true, role: "img", "aria-label": "Where the monitor was surprised" });
  #drawn = "";

  /** Cover a picture of this size with a map, or with nothing if there is none. */
  draw(map, width, height) {
    const { node } = this;
    const wanted = `${width} ${height} ${map}`;
    if (wanted === this.#drawn) return;
    this.#drawn = wanted;
    node.hidden = !map;
    if (!map) return;
    const scale = SurpriseOverlay.#LONGEST_SIDE / Math.max(width, height);
    [node.width, node.height] = [width, height].map((side) => Math.max(1, Math.round(scale * side)));
    SurpriseOverlay.#paint(node, map);
  }

  /** The switch, which is one for the whole page, and the key to the colours. */
  static legend() {
    const onchange = ({ target: { checked } }) => {
      document.body.classList.toggle("no-surprise", !checked);
      for (const box of document.querySelectorAll(".surprise-legend input")) box.checked = checked;
    };
    const checked = !document.body.classList.contains("no-surprise");
    const key = (symbol, words) => {
      const sample = ui.el("canvas", { width: 24, height: 24 });
      SurpriseOverlay.#paint(sample, `1x1:${symbol}`);
      return ui.el("span", sample, words);
    };
    return ui.el(
      ".legend.surprise-legend",
      ui.el("label", ui.el("input", { type: "checkbox", checked, onchange }), "Monitor's surprise"),
      key("e", "below the threshold"),
      key("f", "at or above it"),
      key("#", "masked"),
    );
  }

  static #paint(canvas, map) {
    const [size, runs] = map.split(":");
    const [rows, columns] = size.split("x").map(Number);
    const cells = runs.replace(/(\D)(\d+)/g, (_, symbol, count) => symbol.repeat(count));
    const tenths = (cell) => cells.charCodeAt(cell) - "a".charCodeAt(0) + 5;
    const pen = canvas.getContext("2d");
    const [outline, masked] = [new Path2D(), new Path2D()];
    // On whole pixels, neighbours meet without a seam.
    const x = (column) => Math.round((column * canvas.width) / columns);
    const y = (row) => Math.round((row * canvas.height) / rows);
    const isAlarm = (row, column) => column >= 0 && column < columns && tenths(row * columns + column) >= 10;
    for (let cell = 0; cell < cells.length; cell++) {
      if (cells[cell] === ".") continue;
      const [row, column] = [Math.floor(cell / columns), cell % columns];
      const [left, top, right, bottom] = [x(column), y(row), x(column + 1), y(row + 1)];
      const box = [left, top, right - left, bottom - top];
      if (cells[cell] === "#") {
        masked.rect(...box);
      } else if (isAlarm(row, column)) {
        pen.fillStyle = `rgb(255 0 170 / ${0.45 + 0.01 * (tenths(cell) - 10)})`;
        pen.fillRect(...box);
        // The outline tells an alarm from a scene of the same colour.
        if (!isAlarm(row - 1, column)) outline.rect(left, top, right - left, 2);
        if (!isAlarm(row + 1, column)) outline.rect(left, bottom - 2, right - left, 2);
        if (!isAlarm(row, column - 1)) outline.rect(left, top, 2, bottom - top);
        if (!isAlarm(row, column + 1)) outline.rect(right - 2, top, 2, bottom - top);
      } else {
        pen.fillStyle = `rgb(255 210 0 / ${0.1 + 0.05 * (tenths(cell) - 5)})`;
        pen.fillRect(...box);
      }
    }
    pen.fillStyle = "#fff";
    pen.fill(outline);
    SurpriseOverlay.#hatch(pen, masked);
  }

  static #hatch(pen, region) {
    const { width, height } = pen.canvas;
    pen.save();
    pen.clip(region);
    pen.fillStyle = "rgb(0 0 0 / 0.5)";
    pen.fillRect(0, 0, width, height);
    pen.beginPath();
    for (let x = 0; x < width + height; x += 12) {
      pen.moveTo(x, 0);
      pen.lineTo(x - height, height);
    }
    Object.assign(pen, { strokeStyle: "rgb(255 255 255 / 0.45)", lineWidth: 2 });
    pen.stroke();
    pen.restore();
  }
}
