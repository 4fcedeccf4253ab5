// The arm as a line through its joints, from the side and from above, with a previewed chunk as a ghost.
"use strict";

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

/** `row()` is the previewed row to show. */
function armModel({ skeletons }, row) {
  const length = (points) =>
    points.slice(1).reduce((sum, point, i) => sum + Math.hypot(...point.map((x, k) => x - points[i][k])), 0);
  const reach = 0.8 * Math.max(0.1, ...skeletons.map(length));
  const projections = {
    side: { flat: ([x, , z]) => [x, -z], top: -0.88 },
    above: { flat: ([x, y]) => [x, -y], top: -0.5 },
  };

  function draw({ flat, top }, arms, preview, at) {
    const [x0, y0] = flat(arms[0][0]);
    const place = (point) =>
      flat(point).map((value, axis) => ((100 * (value - [x0, y0][axis])) / reach).toFixed(1));
    const line = (points, kind) => svg("polyline", { class: kind, points: points.map(place).join(" ") });
    const dot = (point, r) => svg("circle", { cx: place(point)[0], cy: place(point)[1], r });
    const arm = (points, kind) =>
      svg(
        "g",
        { class: kind },
        line(points, "links"),
        points.slice(1, -1).map((point) => dot(point, 1.5)),
        dot(points.at(-1), 2.2),
      );
    const path = (index, from, to, kind) =>
      line(
        preview.skeletons.slice(from, to).map((pose) => pose[index].at(-1)),
        kind,
      );
    return svg(
      "svg",
      { viewBox: `-30 ${100 * top} 112 100`, role: "img", "aria-label": "A model of the arm" },
      svg("line", { class: "ground", x1: -100, x2: 200, y1: 0, y2: 0 }),
      arms.map((points) => arm(points, "now")),
      preview?.skeletons[at].map((points, index) => [
        path(index, preview.plays, undefined, "path later"),
        path(index, 0, preview.plays + 1, "path"),
        arm(points, "ghost"),
      ]),
    );
  }

  return Object.entries(projections).map(([name, projection]) =>
    live(
      "figure.model",
      (state) => [
        state.skeletons.map((arm) => arm.flat().map((x) => Math.round(500 * x))),
        state.debug.preview?.number,
        row(),
      ],
      (_, { skeletons: arms, debug: { preview } }) =>
        arms.length > 0 && [
          draw(projection, arms, preview, Math.min(row(), (preview?.skeletons.length ?? 1) - 1)),
          el("figcaption", name === "side" ? "model, from the side" : "from above"),
        ],
    ),
  );
}
