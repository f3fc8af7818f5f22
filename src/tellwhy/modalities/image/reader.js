// A case in the reader study: its picture, with all but the boxes veiled.

import { shape } from "./views.js";

// Paths for all that lies outside the boxes, and for the edge of their union.
function outline(boxes, [width, height]) {
  const round = (value) => Math.round(value * 100) / 100;
  const corners = boxes.map(([x, y, w, h]) => [x, y, x + w, y + h].map(round));
  const lines = (axis, end) =>
    [...new Set([0, end, ...corners.flatMap((box) => [box[axis], box[axis + 2]])])].sort((a, b) => a - b);
  const xs = lines(0, width), ys = lines(1, height);
  const kept = ys.map(() => new Uint8Array(xs.length));
  for (const [left, top, right, bottom] of corners) {
    for (let row = ys.indexOf(top); ys[row] < bottom; row++) kept[row].fill(1, xs.indexOf(left), xs.indexOf(right));
  }
  let outside = `M-1 -1H${width + 1}V${height + 1}H-1Z`, edge = "";
  kept.forEach((cells, row) => cells.forEach((inside, column) => {
    const corner = `M${xs[column]} ${ys[row]}`;
    if (inside) outside += `${corner}V${ys[row + 1]}H${xs[column + 1]}V${ys[row]}Z`; // Wound backwards: a hole.
    if (inside !== (cells[column - 1] ?? 0)) edge += `${corner}V${ys[row + 1]}`;
    if (inside !== (kept[row - 1]?.[column] ?? 0)) edge += `${corner}H${xs[column + 1]}`;
  }));
  return { outside, edge };
}

export function draw({ size, address }, boxes) {
  const svg = shape("svg", { role: "img", "aria-label": boxes ? "Highlighted image" : "Original image" });
  svg.append(shape("image", { href: address, width: size[0], height: size[1] }));
  if (boxes) {
    const { outside, edge } = outline(boxes, size);
    svg.append(...[["veil", outside], ["casing", edge], ["edge", edge]].map(([name, d]) => shape("path", { class: name, d })));
  }
  return svg;
}
