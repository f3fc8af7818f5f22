// The list of rows: it picks and orders lines by the index, and unpacks only those that it shows.
"use strict";
(() => {
  const find = (selector) => document.querySelector(selector);
  const index = JSON.parse(find("#index").textContent);
  const form = find(".finder"), list = find(".lines"), blocks = document.querySelectorAll(".block");
  const [earlier, later] = document.querySelectorAll("[data-turn]");
  const all = index.name.map((_, line) => line), unpacked = new Map();
  let chosen = all, start = 0, asked = 0, haystack;

  function unpack(node) {
    if (!unpacked.has(node)) {
      const text = atob(node.textContent), bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
      unpacked.set(node, new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
    }
    return unpacked.get(node);
  }

  async function choose() {
    const given = Object.fromEntries(new FormData(form)), scale = Number(find(".range")?.dataset.scale);
    const phrase = given.search.trim().toLowerCase(), tests = [];
    for (const fact of ["target", "answer"]) if (given[fact]) tests.push((line) => index[fact][line] === given[fact]);
    if (given.flags) tests.push((line) => index.flags[line].includes(given.flags));
    if (given.units) tests.push((line) => index.units[line].includes(Number(given.units)));
    if (given.low) tests.push((line) => (index.value[line] ?? NaN) >= given.low / scale);
    if (given.high) tests.push((line) => (index.value[line] ?? NaN) <= given.high / scale);
    if (phrase) {
      const texts = await unpack(find("#texts")), words = phrase.split(/\s+/);
      haystack ??= all.map((line) => `${index.name[line]}\n${index.group?.[line] ?? ""}\n${texts[line]}`.toLowerCase());
      tests.push((line) => words.every((word) => haystack[line].includes(word)));
    }
    const lines = all.filter((line) => tests.every((test) => test(line)));
    if (given.order) {
      const values = index[given.order.slice(1)], sign = given.order[0] === "-" ? -1 : 1;
      return lines.sort((a, b) => (values[a] === null) - (values[b] === null) || sign * (values[a] - values[b]));
    }
    // A row whose number, id or file is just what was typed comes first.
    const named = (line) => index.name[line].toLowerCase().split(" · ").some((name) => [phrase, `row ${phrase}`].includes(name));
    return phrase ? [...lines.filter(named), ...lines.filter((line) => !named(line))] : lines;
  }

  async function show(choosing, from) {
    const mine = ++asked, lines = await choosing, shown = lines.slice(from, from + index.perPage);
    const html = await Promise.all(shown.map(async (line) =>
      (await unpack(blocks[Math.floor(line / index.perBlock)]))[line % index.perBlock]));
    if (mine !== asked) return;
    [chosen, start] = [lines, from];
    list.replaceChildren();
    shown.forEach((line, at) => {
      const heading = index.group?.[line];
      if (heading && heading !== index.group[shown[at - 1]]) {
        list.appendChild(document.createElement("h3")).textContent = heading;
      }
      list.insertAdjacentHTML("beforeend", html[at]); // It was escaped where the page was made.
    });
    if (shown.length === 1) list.querySelector(".row").open = true;
    report();
  }

  function report() {
    const count = (amount) => amount.toLocaleString("en"), end = Math.min(chosen.length, start + index.perPage);
    const among = chosen.length < all.length ? ` that match, among ${count(all.length)}` : "";
    const words = chosen.length ? `${count(start + 1)} to ${count(end)} of ${count(chosen.length)}${among}.` : "Nothing matches.";
    find(".found").textContent = find(".pager span").textContent = words;
    find(".pager").hidden = chosen.length <= index.perPage;
    [earlier.disabled, later.disabled] = [start === 0, end === chosen.length];
    label();
  }

  const label = () => (form.fold.textContent = list.querySelector(".row:not([open])") ? "Open all" : "Close all");
  list.addEventListener("toggle", label, true);
  form.addEventListener("input", () => show(choose(), 0));
  form.addEventListener("submit", (event) => event.preventDefault());
  form.fold.addEventListener("click", () => {
    const open = Boolean(list.querySelector(".row:not([open])"));
    for (const row of list.querySelectorAll(".row")) row.open = open;
  });
  for (const button of [earlier, later]) {
    button.addEventListener("click", async () => {
      await show(chosen, start + button.dataset.turn * index.perPage);
      form.scrollIntoView();
    });
  }
  report();
})();
