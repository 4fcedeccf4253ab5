// Each joint within its range, as measured and as sent, with buttons that jog it.
"use strict";

function jointRow({ name, unit, low, high, jogs }, index, size) {
  const bounded = low != null && high != null;
  const share = (value) => `${Math.max(0, Math.min(100, (100 * (value - low)) / (high - low)))}%`;
  const [measured, sent, figure] = [el(".measured"), el(".sent"), el("span.figure")];
  watch(
    ({ joints }) => [joints[index].measured?.toFixed(2), joints[index].sent?.toFixed(2)],
    ([now, target]) => {
      figure.textContent =
        now == null
          ? ""
          : `${now.replace(/^-(0\.00)$/, "$1").replace("-", "−")} ${unit === "opening" ? "open" : unit}`;
      [measured.style.left, sent.style.left, sent.hidden] = [share(now), share(target), target == null];
    },
  );
  const jog = (sign, text) => {
    const by = () => sign * Math.min(1, size() * (bounded ? high - low : 1));
    const button = action(text, () => link.send("jog", { joint: name, by: by() }), {
      when: debugMovable,
      kind: "jog",
    });
    button.setAttribute("aria-label", `Jog ${name} ${sign < 0 ? "down" : "up"}`);
    return button;
  };
  const track = el(
    ".track",
    { title: bounded && `${low.toFixed(2)} to ${high.toFixed(2)} ${unit}` },
    bounded && [sent, measured],
  );
  return [
    el("span.name", { title: name }, name),
    track,
    figure,
    el(".row", jogs && [jog(-1, "−"), jog(1, "+")]),
  ];
}

function jointsCard({ joints }) {
  const sizes = [0.005, 0.02, 0.1].map((share) => [share, `${100 * share}% a jog`]);
  const size = ui.select("Size of a jog, as a share of the range", sizes, 0.02, () => size.blur());
  const rows = joints.map((joint, index) => jointRow(joint, index, () => +size.value));
  const key = ui.legend([
    { name: "measured", color: "accent", symbol: "circle" },
    { name: "sent", color: "series-2", symbol: "bar" },
  ]);
  return ui.card({ title: "Joints", aside: [key, size] }, el(".joints", rows));
}
