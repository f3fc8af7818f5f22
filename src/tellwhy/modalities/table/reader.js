// A case in the reader study: its cells, with the kept ones marked.

import { element } from "./views.js";

export function draw({ cells }, kept) {
  const chosen = new Set(kept), body = element("tbody");
  cells.forEach(([name, value], at) => {
    const row = element("tr", {}, element("th", { scope: "row" }, name), element("td", { dir: "auto" }, value));
    if (kept) row.className = chosen.has(at) ? "kept" : "rest";
    body.append(row);
  });
  return element("table", {}, body);
}
