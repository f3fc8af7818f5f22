// The list of rows: it picks and orders lines by the index, and unpacks only those that it shows.
// The address holds the form's fields, the first line shown (`from`) and the open rows (`open`).
(() => {
  const find = (selector) => document.querySelector(selector);
  const index = JSON.parse(find("#index").textContent);
  const form = find(".finder"), list = find(".lines"), blocks = document.querySelectorAll(".block");
  const fields = [...form.querySelectorAll("input, select")];
  const [earlier, later] = document.querySelectorAll("[data-turn]");
  const all = index.name.map((_, line) => line), unpacked = new Map(), wasOpen = new WeakMap();
  const rows = () => [...list.querySelectorAll(".row")];
  let chosen = { lines: all, missing: [] }, start = 0, opened = null, asked = 0, typedIn = null, search;

  function unpack(node) {
    if (!unpacked.has(node)) {
      const text = atob(node.textContent), bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
      unpacked.set(node, new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
    }
    return unpacked.get(node);
  }

  async function choose() {
    const given = Object.fromEntries(new FormData(form)), scale = Number(find(".range")?.dataset.scale), tests = [];
    for (const fact of ["target", "answer"]) if (given[fact]) tests.push((line) => index[fact][line] === given[fact]);
    if (given.flags) tests.push((line) => index.flags[line].includes(given.flags));
    if (given.units) tests.push((line) => index.units[line].includes(Number(given.units)));
    if (given.low) tests.push((line) => (index.value[line] ?? NaN) >= given.low / scale);
    if (given.high) tests.push((line) => (index.value[line] ?? NaN) <= given.high / scale);
    let found = { first: new Set(), missing: [] };
    if (given.search.trim()) {
      const texts = await unpack(find("#texts"));
      search ??= searcher({ ...texts, names: index.name, groups: index.group, answers: index.answer });
      found = search(given.search);
      tests.push(found.matches);
    }
    const lines = all.filter((line) => tests.every((test) => test(line)));
    if (given.order) {
      const values = index[given.order.slice(1)], sign = given.order[0] === "-" ? -1 : 1;
      lines.sort((a, b) => (values[a] === null) - (values[b] === null) || sign * (values[a] - values[b]));
    } else {
      lines.sort((a, b) => found.first.has(b) - found.first.has(a));
    }
    return { lines, missing: found.missing };
  }

  async function show(choosing, from) {
    const mine = ++asked, choice = await choosing;
    if (from >= choice.lines.length) from = 0;
    const shown = choice.lines.slice(from, from + index.perPage);
    const html = await Promise.all(shown.map(async (line) =>
      (await unpack(blocks[Math.floor(line / index.perBlock)]))[line % index.perBlock]));
    if (mine !== asked) return;
    [chosen, start] = [choice, from];
    list.replaceChildren();
    shown.forEach((line, at) => {
      const heading = index.group?.[line];
      if (heading && heading !== index.group[shown[at - 1]]) {
        list.appendChild(document.createElement("h3")).textContent = heading;
      }
      list.insertAdjacentHTML("beforeend", html[at]); // It was escaped where the page was made.
    });
    rows().forEach((row, at) => {
      row.open = opened ? opened.includes(String(index.key[shown[at]])) : row.open || choice.lines.length === 1;
    });
    report();
  }

  function report() {
    const { lines, missing } = chosen, count = (amount) => amount.toLocaleString("en");
    const end = Math.min(lines.length, start + index.perPage);
    const among = lines.length < all.length ? ` that match, among ${count(all.length)}` : "";
    const words = lines.length ? `${count(start + 1)} to ${count(end)} of ${count(lines.length)}${among}.` : "Nothing matches.";
    find(".pager span").textContent = words;
    find(".found").textContent = words + (missing.length ? ` Not found: ${missing.join(", ")}.` : "");
    find(".pager").hidden = lines.length <= index.perPage;
    [earlier.disabled, later.disabled, form.download.disabled] = [start === 0, end === lines.length, !lines.length];
    noteFolds();
  }

  function noteFolds() {
    for (const row of rows()) wasOpen.set(row, row.open);
    form.fold.textContent = list.querySelector(".row:not([open])") ? "Open all" : "Close all";
  }

  // Typing on in one field makes one step for Back, and not one for each key.
  function remember(from, field = null) {
    const state = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    if (from) state.set("from", from + 1);
    if (opened) state.set("open", opened.join(" "));
    try {
      history[field && field === typedIn ? "replaceState" : "pushState"](null, "", `#${state}`);
    } catch {
      // A sandboxed frame has no address of its own.
    }
    typedIn = field;
  }

  async function restore() {
    const state = new URLSearchParams(location.hash.slice(1));
    for (const field of fields) {
      field.value = state.get(field.name) ?? "";
      if (field.selectedIndex < 0) field.value = "";
    }
    [opened, typedIn] = [state.get("open")?.split(" ") ?? null, null];
    await show(choose(), Math.max(0, parseInt(state.get("from")) - 1 || 0));
  }

  function folded() {
    if (rows().every((row) => row.open === wasOpen.get(row))) return;
    opened = rows().flatMap((row, at) => row.open ? [String(index.key[chosen.lines[start + at]])] : []);
    remember(start);
    noteFolds();
  }

  // The cells were made safe for a spreadsheet where the page was made.
  async function download() {
    const [{ lines }, { header, cells }] = await Promise.all([choose(), unpack(find("#table"))]);
    const quoted = (cell) => typeof cell === "string" ? `"${cell.replaceAll('"', '""')}"` : cell ?? "";
    const text = [header, ...lines.map((line) => cells[line])].map((row) => row.map(quoted).join(",") + "\r\n");
    const href = URL.createObjectURL(new Blob(["\ufeff", ...text], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: "explanations.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  list.addEventListener("toggle", folded, true);
  list.addEventListener("change", ({ target }) => {
    target.closest(".zoomable")?.querySelector(".kept")?.scrollIntoView({ block: "nearest", inline: "center" });
    target.closest(".enlargeable")?.scrollIntoView({ block: target.checked ? "start" : "nearest" });
  });
  form.addEventListener("input", ({ target }) => {
    opened = null;
    remember(0, target.matches("input") ? target : null);
    show(choose(), 0);
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  form.download.addEventListener("click", download);
  form.fold.addEventListener("click", () => {
    const open = Boolean(list.querySelector(".row:not([open])"));
    for (const row of rows()) row.open = open;
    folded();
  });
  for (const button of [earlier, later]) {
    button.addEventListener("click", async () => {
      const from = start + button.dataset.turn * index.perPage;
      opened = null;
      remember(from);
      await show(chosen, from);
      form.scrollIntoView();
    });
  }
  addEventListener("popstate", restore);
  report();
  if (location.hash.length > 1) {
    restore().then(() => ((opened && list.querySelector(".row[open]")) || form).scrollIntoView());
  }
})();
