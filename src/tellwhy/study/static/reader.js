// The reader's page. It never leaves a changed, complete answer until the server has said that it is on disk.

import { draw } from "./draw.js"; // A case with one candidate's marks, or with null the original.
import { element, Lens } from "./views.js";

const PATIENCE_MS = 30000;
const LETTERS = "ABCDEFGHI";
const $ = (id) => document.getElementById(id);
const lens = new Lens($("panels"), (zoom) => { $("zoom-reset").textContent = `${Math.round(zoom * 100)}%`; });

let study; // { reader, kind, question, pages, answered }
let open = null; // The case on screen: { page, saved, unsure, ranks, none, seen, cursor, typed, seconds, since, address }
let busy = false;
const drafts = new Map(stored()); // Unsaved answers, by page. The tab's own storage carries them over a reload.

function stored(entries) {
  try {
    if (entries) sessionStorage.setItem(location.pathname, JSON.stringify(entries));
    return JSON.parse(sessionStorage.getItem(location.pathname));
  } catch {
    return null; // Storage is turned off, so only the question on leaving protects them.
  }
}

// Talking to the server

async function ask(address, options = {}) {
  const reply = await fetch(address, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(), { reason: body.error, answer: body.answer });
}

const reason = (error) => error.reason ?? "The server did not answer.";

function trouble(message, actions = {}) {
  $("trouble").hidden = !message;
  $("trouble-text").textContent = message;
  const buttons = Object.entries(actions).map(([label, onclick]) => element("button", { type: "button", onclick }, label));
  $("trouble-actions").replaceChildren(...buttons);
}

// Only "Save and continue" replaces a saved answer unasked: on the way elsewhere, the change may be a stray key.
function goTo(page) {
  if (busy) return;
  if (!open || !open.saved.revision || !changed() || !complete()) return move(() => page);
  const before = inWords(open.saved.ranks ?? [], open.saved.none_adequate);
  trouble(`You changed this case's saved answer from “${before}”. Save the change?`, {
    "Save the change": () => move(() => page),
    "Keep the saved answer": () => {
      if (busy) return;
      Object.assign(open, from(open.saved, open.ranks.length), { unsure: open.unsure });
      move(() => page);
    },
  });
}

// Saves what is on screen if need be, then opens the page that `choose` gives (null when all is done).
async function move(choose) {
  if (busy) return;
  busy = document.body.ariaBusy = true;
  try {
    if (open && changed() && complete() && !(await save(choose))) return;
    await load(choose);
  } finally {
    busy = document.body.ariaBusy = false;
    if (study) refresh();
  }
}

async function save(choose) {
  $("summary").textContent = "Saving…";
  const ranks = open.ranks.every(Boolean) ? open.ranks : null;
  const body = JSON.stringify({ ranks, none_adequate: open.none, revision: open.saved.revision, seconds: seconds() });
  try {
    const reply = await ask(`cases/${open.page}`, { method: "PUT", headers: { "Content-Type": "application/json" }, body });
    ({ answer: open.saved, answered: study.answered } = await reply.json());
    Object.assign(open, { unsure: false, seconds: 0, since: performance.now() });
    return true;
  } catch (error) {
    open.unsure = true; // The server may hold this answer, so even undoing it is now a change.
    if (error.answer) conflict(error.answer, choose);
    else trouble(`Not saved. ${reason(error)} Your ranking is still here.`, { "Try again": () => move(choose) });
    return false;
  }
}

function conflict(answer, choose) {
  const theirs = inWords(answer.ranks ?? [], answer.none_adequate);
  trouble(`Not saved. This case already has a different answer, perhaps from another tab: ${theirs}.`, {
    "Keep that answer": () => {
      if (busy) return;
      Object.assign(open, from(answer, open.ranks.length));
      move(choose);
    },
    "Replace it with this one": () => {
      if (busy) return;
      open.saved = answer;
      move(choose);
    },
  });
}

async function load(choose) {
  try {
    study = await (await ask("progress")).json(); // Another tab may have answered some.
    const page = choose();
    const shown = page && (await (await ask(`cases/${page}`)).json());
    if (shown?.size) shown.address = URL.createObjectURL(await (await ask(`cases/${page}/image`)).blob());
    leave();
    trouble("");
    if (page) show(page, shown);
  } catch (error) {
    trouble(`The case could not be opened. ${reason(error)} Saved answers are safe.`, { "Try again": () => move(choose) });
  }
}

// The answer on screen

const from = (saved, count) =>
  ({
    saved, unsure: false, ranks: saved.ranks?.slice() ?? Array(count).fill(0), none: saved.none_adequate,
    seen: Array(count).fill(saved.revision > 0),
  });
const ranked = () => open.ranks.every(Boolean) || (open.none && !open.ranks.some(Boolean));
const complete = () => ranked() && open.seen.every(Boolean);
const changed = () =>
  open.unsure ||
  open.none !== open.saved.none_adequate ||
  open.ranks.some((rank, at) => rank !== (open.saved.ranks?.[at] ?? 0));
const seconds = () => open.seconds + (performance.now() - open.since) / 1000;
const everyPage = () => Array.from({ length: study.pages }, (_, at) => at + 1);
const firstToDo = () => everyPage().find((page) => !study.answered.includes(page) || (drafts.has(page) && page !== open?.page)) ?? null;

function inWords(ranks, none) {
  const levels = [...new Set(ranks)].filter(Boolean).sort();
  const order = levels.map((level) => [...LETTERS].filter((_, at) => ranks[at] === level).join(" = ")).join(", then ");
  return [order, none && "none is adequate"].filter(Boolean).join("; ");
}

function edit(change) {
  if (busy || !open) return;
  change();
  refresh();
}

function mark(at) {
  const cursor = (at + open.ranks.length) % open.ranks.length;
  if (cursor !== open.cursor) Object.assign(open, { cursor, typed: null });
  showMarked();
  candidates()[open.cursor].focus({ preventScroll: true });
  candidates()[open.cursor].scrollIntoView({ block: "nearest" });
}

function next() {
  if (busy || !open) return;
  const { page } = open, revised = open.saved.revision > 0 && changed();
  if (complete()) move(() => (page < study.pages && !revised ? page + 1 : firstToDo()));
  else edit(() => {
    if (ranked() && overlayHidden()) view("hide");
    mark(ranked() ? open.seen.indexOf(false) : open.ranks.indexOf(0));
  });
}

function back() {
  const page = open ? open.page - 1 : study.pages;
  if (page) goTo(page);
}

// Drawing

const candidates = () => [...$("panels").querySelectorAll(".candidate")];

const showMarked = () => candidates().forEach((node, at) => node.classList.toggle("marked", at === open.cursor));

const overlayHidden = () => $("panels").dataset.view === "hide";

// A candidate has been seen once nearly all of it, or as much as fits, has been on screen with its highlight.
function noteSeen() {
  if (overlayHidden()) return;
  const frame = $("case").getBoundingClientRect();
  candidates().forEach((node, at) => {
    const box = node.querySelector(".view").getBoundingClientRect();
    const visible = Math.min(box.bottom, frame.bottom) - Math.max(box.top, frame.top);
    open.seen[at] ||= box.width > 0 && visible >= Math.min(0.9 * box.height, 0.6 * frame.height);
  });
}

function panel(title, shown, marks) {
  const heading = element("h2", {}, title);
  if (marks?.length === 0) heading.append(element("small", {}, "highlights nothing"));
  const view = element("div", { className: "view" }, draw(shown, marks));
  return element("section", { className: "panel", ariaLabel: title }, heading, view);
}

function candidate(shown, marks, at) {
  const buttons = shown.candidates.map((_, below) => {
    const onclick = (event) => edit(() => {
      open.ranks[at] = open.ranks[at] === below + 1 && event.detail < 2 ? 0 : below + 1;
      Object.assign(open, { cursor: at, typed: null });
    });
    return element("button", { type: "button", ariaLabel: `Rank ${below + 1}`, onclick }, `${below + 1}`);
  });
  const node = panel(LETTERS[at], shown, marks);
  node.append(element("div", { className: "ranks" }, ...buttons));
  node.classList.add("candidate");
  node.addEventListener("focusin", () => edit(() => { if (open.cursor !== at) Object.assign(open, { cursor: at, typed: null }); }));
  node.addEventListener("pointerdown", () => { if (open) open.typed = null; });
  return Object.assign(node, { tabIndex: -1 });
}

function keepDraft() {
  if (changed()) drafts.set(open.page, { ...open, seconds: seconds() });
  else drafts.delete(open.page);
  stored([...drafts]);
}

function leave() {
  if (!open) return;
  keepDraft();
  if (open.address) URL.revokeObjectURL(open.address);
  open = null;
}

function show(page, shown) {
  const answer = drafts.get(page) ?? { ...from(shown.answer, shown.candidates.length), seconds: 0 };
  open = { ...answer, page, cursor: 0, typed: null, since: performance.now(), address: shown.address };
  document.body.classList.toggle("pictures", Boolean(shown.size));
  document.body.classList.toggle("dark", Boolean(shown.size) || matchMedia("(prefers-color-scheme: dark)").matches);
  $("question").textContent = study.question;
  $("panels").replaceChildren(panel("Original", shown, null), ...shown.candidates.map((marks, at) => candidate(shown, marks, at)));
  const letter = (_, at) => element("button", { type: "button", onclick: () => edit(() => mark(at)) }, LETTERS[at]);
  $("letters").replaceChildren(...shown.candidates.map(letter));
  showMarked();
  if (overlayHidden()) view("hide"); // Nobody should rank a case whose overlay they never saw.
  $("case").hidden = false;
  lens.look(shown.size);
  candidates()[0].focus({ preventScroll: true });
  $("case").scrollTo(0, 0);
}

function refresh() {
  const finished = !open && firstToDo() === null;
  $("case").hidden = $("controls").hidden = !open;
  $("done").hidden = !finished;
  $("place").textContent = open ? `Case ${open.page} of ${study.pages}` : finished ? "Finished" : "Reader study";
  $("count").textContent = `${study.answered.length} saved · ${study.reader}`;
  if (!$("pages").children.length) {
    $("pages").append(...everyPage().map((page) => element("button", { type: "button", onclick: () => goTo(page) })));
  }
  [...$("pages").children].forEach((button, at) => {
    const here = open?.page === at + 1;
    const state = (here ? changed() : drafts.has(at + 1)) ? "unsaved" : study.answered.includes(at + 1) ? "saved" : "new";
    const title = `Case ${at + 1}, ${state}`;
    Object.assign(button, { className: state, title, ariaLabel: title, ariaCurrent: here, tabIndex: (open ? here : !at) ? 0 : -1 });
  });
  if (!open) return;
  showMarked();
  noteSeen();
  keepDraft();
  candidates().forEach((node, at) => {
    $("letters").children[at].ariaPressed = at === open.cursor;
    node.querySelectorAll("button").forEach((button, below) => { button.ariaPressed = open.ranks[at] === below + 1; });
  });
  const missing = [...LETTERS].filter((_, at) => (ranked() ? open.seen[at] === false : open.ranks[at] === 0));
  const words = `${inWords(open.ranks, open.none)} · ${changed() ? "not saved yet" : "saved"}`;
  $("summary").textContent = complete() ? words : `Still to ${ranked() ? "look at" : "rank"}: ${missing.join(", ")}`;
  $("none").checked = open.none;
  $("back").disabled = open.page === 1;
  $("next").ariaDisabled = !complete();
}

function view(name) {
  const chosen = ($("panels").dataset.view = $("panels").dataset.view === name ? "overlay" : name);
  for (const id of ["hide", "only"]) $(id).ariaPressed = id === chosen;
  lens.showMore();
}

// Mouse and keyboard

const toggleNone = () => edit(() => { open.none = !open.none; });
const toggleLarge = () => edit(() => {
  $("large").ariaPressed = document.body.classList.toggle("large");
  lens.arrange();
  mark(open.cursor);
});
const commands = {
  o: ["hide", () => edit(() => view("hide"))],
  v: ["only", () => edit(() => view("only"))],
  l: ["large", toggleLarge],
  "+": ["zoom-in", () => lens.step(1)],
  "-": ["zoom-out", () => lens.step(-1)],
  0: ["zoom-reset", () => lens.zoomTo(1)],
  "?": ["help-open", () => $("help").showModal()],
};
for (const [id, act] of Object.values(commands)) $(id).onclick = act;
for (const [node, type] of [[$("case"), "scroll"], [window, "resize"]]) node.addEventListener(type, () => edit(() => {}));
$("back").onclick = back;
$("next").onclick = (event) => { if (event.detail < 2) next(); }; // A double click must not skip a case.
$("none").onclick = () => { toggleNone(); return !busy; };
$("help-close").onclick = () => $("help").close();

// After a click, Enter should save rather than press that button again. Whoever tabs to a button keeps it.
addEventListener("click", (event) => {
  if (event.detail && open && !$("help").open && event.target.closest("button, label")) {
    setTimeout(() => candidates()[open?.cursor]?.focus({ preventScroll: true }));
  }
});

function press(event) {
  const key = { "=": "+" }[event.key] ?? event.key.toLowerCase();
  const arrow = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] }[key];
  const letter = key.length === 1 ? LETTERS.toLowerCase().indexOf(key) : -1;
  if (key === "p") return back;
  if (key === "j") return () => $("pages").querySelector("[tabindex='0']").focus();
  if (event.target.parentElement === $("pages")) {
    const by = arrow ? arrow[0] + 10 * arrow[1] : { home: -Infinity, end: Infinity }[key], bar = [...$("pages").children];
    if (by) return () => bar[Math.max(0, Math.min(bar.length - 1, bar.indexOf(event.target) + by))].focus();
    if (key === "escape" && open) return () => edit(() => mark(open.cursor));
  }
  if (key === "?" || (open && Object.hasOwn(commands, key))) return commands[key][1];
  if (!open) return null;
  if (key === "n") return toggleNone;
  if (key === "enter") return event.target.closest("button") ? null : next;
  if (arrow && event.shiftKey) return () => lens.pan(arrow.map((sign) => (sign * 0.15) / lens.zoom));
  if (arrow?.[0]) return () => edit(() => mark(open.cursor + arrow[0]));
  if (arrow && !lens.size) return () => candidates()[open.cursor].querySelector(".view").scrollBy(0, 80 * arrow[1]);
  if (letter >= 0 && letter < open.ranks.length) return () => edit(() => mark(letter));
  if (key === "backspace" || key === "delete") {
    return () => edit(() => {
      const typed = open.typed ?? []; // It undoes what was just typed, or else clears the marked candidate.
      if (typed.length) mark(typed.pop());
      open.ranks[open.cursor] = 0;
      open.typed = typed;
    });
  }
  if (!(key >= 1 && key <= open.ranks.length)) return null;
  return () => edit(() => {
    const typed = [...(open.typed ?? []), open.cursor];
    open.ranks[open.cursor] = Number(key);
    mark(open.cursor + 1); // After the last comes the first, so that a ranking can be typed again.
    open.typed = typed;
  });
}

addEventListener("keydown", (event) => {
  const act = !study || event.ctrlKey || event.metaKey || event.altKey || $("help").open ? null : press(event);
  if (!act) return;
  event.preventDefault();
  if (!event.repeat || /^(Arrow|[-+=])/.test(event.key)) act(); // A held key must not rank or save.
});

addEventListener("beforeunload", (event) => {
  if ((open && changed()) || [...drafts.keys()].some((page) => page !== open?.page)) event.preventDefault();
});

await move(() => [...drafts.keys()].at(-1) ?? firstToDo());
if (open && !study.answered.length && !drafts.size) $("help").showModal();
