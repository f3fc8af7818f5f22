// A case in the reader study: its text, with the kept spans marked.

import { element } from "./views.js";

export function draw({ text: whole }, spans) {
  const paragraph = element("p", { dir: "auto" });
  if (!spans) return Object.assign(paragraph, { textContent: whole });
  const letters = Array.from(whole); // Spans count code points, and JavaScript's strings do not.
  const between = (start, end) => letters.slice(start, end).join("");
  const runs = [];
  for (const [start, end] of [...spans].sort((a, b) => a[0] - b[0])) {
    const last = runs.at(-1);
    if (last && !between(last[1], start).trim()) last[1] = Math.max(last[1], end);
    else runs.push([start, end]);
  }
  let at = 0;
  for (const [start, end] of [...runs, [letters.length, letters.length]]) {
    if (start > at) paragraph.append(element("span", { className: "rest" }, element("span", {}, between(at, start))));
    if (end > start) paragraph.append(element("mark", {}, between(start, end)));
    at = end;
  }
  return paragraph;
}
