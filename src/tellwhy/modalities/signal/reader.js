// A case in the reader study: its trace, with the kept windows marked.

import { element, shape } from "./views.js";

export function draw({ trace: { samples, lines, names, ticks, axis } }, spans) {
  const lane = lines.length <= 3 ? 64 : 40, height = lane * lines.length, whole = 100 * lines.length;
  const bands = (spans ?? []).map(([start, end, channel]) =>
    `M${start} ${100 * (channel ?? 0)}H${end}v${channel === null ? whole : 100}H${start}z`).join("");
  const plot = shape("svg", { height, viewBox: `0 0 ${samples} ${whole}`, preserveAspectRatio: "none" });
  if (spans) plot.append(shape("path", { class: "band", d: bands }));
  plot.append(...lines.map((d) => shape("path", { class: "line", d })));
  if (spans) plot.append(shape("path", { class: "cover", "fill-rule": "evenodd", d: `M0 0H${samples}V${whole}H0z${bands}` }));
  const words = (text, attributes) => Object.assign(shape("text", attributes), { textContent: text });
  const svg = shape("svg", { width: "100%", height: height + 18, role: "img", "aria-label": spans ? "Highlighted signal" : "Original signal" });
  svg.append(
    plot,
    ...names.map((name, at) => words(name, { x: 4, y: at * lane + 11 })),
    ...ticks.map(([at, label]) => words(`╵${label}`, { x: `${at}%`, dx: -3, y: height + 13 })),
    words(axis, { x: "100%", dx: -4, y: height + 13, "text-anchor": "end" }),
  );
  return element("div", { className: "trace" }, svg);
}
