"use strict";
(() => {
  const make = (tag, name, text) => {
    const node = document.createElement(tag);
    if (name) node.className = name;
    if (text !== undefined) node.textContent = text;
    return node;
  };

  // The machine after the first `count` operations. An INSERT is the only one that is spelt with brackets.
  function run(operations, count) {
    const segments = [[]];
    let read = 0, write = 0;
    operations.slice(0, count).forEach((op, step) => {
      if (op.startsWith("INSERT(")) segments[write].push({ word: op.slice(7, -1), source: read, step });
      else if (op === "POP_SRC") read += 1;
      else if (op === "SET_MARKER") segments.splice(++write, 0, []);
      else write += op === "JMP_FWD" ? 1 : -1;
    });
    return { segments, read, write };
  }

  // Scrolls a word's own sentence, and nothing else.
  function reveal(word) {
    if (!word) return;
    const own = word.getBoundingClientRect(), line = word.parentNode.getBoundingClientRect();
    const margin = line.width / 8;
    if (own.left < line.left + margin || own.right > line.right - margin) {
      word.parentNode.scrollLeft += (own.left + own.right - line.left - line.right) / 2;
    }
  }

  const HUES = ["var(--blue)", "var(--up)", "var(--good)", "var(--quiet)"];

  class Card {
    constructor(root) {
      this.root = root;
      this.data = JSON.parse(root.dataset.translation);
      this.find = (selector) => root.querySelector(selector);
      this.sources = [...root.querySelectorAll(".source .word")];
      this.step = this.data.operations.length;
      const board = this.find(".board");
      new ResizeObserver(() => this.drawLinks()).observe(board);
      board.addEventListener("scroll", () => this.drawLinks(), true);
      board.addEventListener("click", (event) => this.bringIntoView(event.target.closest(".word")?.dataset.source));
      board.addEventListener("pointerover", (event) => this.light(event.target.closest(".word")?.dataset.source));
      board.addEventListener("pointerleave", () => this.light());
      if (this.step) this.wireSteps();
      if (this.data.attention) {
        this.find("details").addEventListener("toggle", () => this.drawAttention());
        this.find("select").addEventListener("change", () => this.drawAttention());
      }
    }

    wireSteps() {
      const slider = this.find("input");
      slider.addEventListener("input", () => this.go(slider.valueAsNumber));
      for (const button of this.root.querySelectorAll("[data-by]")) {
        button.addEventListener("click", () => this.go(this.step + Number(button.dataset.by)));
      }
      this.chips = [...this.root.querySelectorAll(".operations li")];
      this.chips.forEach((chip, at) => chip.addEventListener("click", () => this.go(at + 1)));
    }

    go(wanted) {
      const { operations } = this.data;
      const step = (this.step = Math.max(0, Math.min(operations.length, wanted)));
      const { segments, read, write } = run(operations, step);
      const running = step < operations.length;
      const nodes = segments.flatMap((segment, at) => {
        const words = segment.map((entry) => {
          const word = make("span", entry.step === step - 1 ? "word fresh" : "word", entry.word);
          word.dataset.source = entry.source;
          return word;
        });
        if (running && at === write) words.push(make("span", "write-head"));
        if (running && at < segments.length - 1) words.push(make("span", "marker", "◆"));
        return words;
      });
      this.find(".target").replaceChildren(...nodes.flatMap((node) => [node, " "]));
      this.sources.forEach((word, at) => word.classList.toggle("read-head", at === read));
      this.chips.forEach((chip, at) => (chip.className = !running || at < step - 1 ? "" : at < step ? "now" : "later"));
      this.find("input").value = step;
      const heads = `Reading “${this.sources[read]?.textContent}”, writing in part ${write + 1} of ${segments.length}.`;
      const done = step ? `Step ${step} of ${operations.length}: ${operations[step - 1]}.` : "Start.";
      this.find("output").textContent = `${done} ${running ? heads : "Finished."}`;
      [this.sources[read], this.find(".fresh.word") ?? this.find(".write-head")].forEach(reveal);
      this.drawLinks();
      this.markAttention();
    }

    drawLinks() {
      const band = this.find("svg");
      const { left, width, height } = band.getBoundingClientRect();
      const words = [...this.root.querySelectorAll(".target .word")];
      const at = (word, share) => {
        const box = word.getBoundingClientRect();
        return box.left + box.width * share - left;
      };
      const paths = words.map((word) => {
        // Straight lines cross where curves would run together, and a source word's links leave it apart.
        const siblings = words.filter((other) => other.dataset.source === word.dataset.source);
        const from = at(this.sources[word.dataset.source], (siblings.indexOf(word) + 1) / (siblings.length + 1));
        const path = document.createElementNS(band.namespaceURI, "path"), to = at(word, 0.5);
        path.setAttribute("d", `M${from},0 L${to},${height}`);
        path.style.setProperty("--hue", HUES[word.dataset.source % HUES.length]);
        path.classList.toggle("far", [from, to].some((end) => end < 0 || end > width));
        path.classList.toggle("lit", word.classList.contains("lit"));
        path.dataset.source = word.dataset.source;
        path.classList.toggle("fresh", word.classList.contains("fresh"));
        return path;
      });
      band.replaceChildren(...paths);
    }

    bringIntoView(source) {
      for (const line of [".source", ".target"]) reveal(this.find(`${line} [data-source="${source}"]`));
    }

    light(source) {
      for (const node of this.root.querySelectorAll("[data-source]")) {
        node.classList.toggle("lit", node.dataset.source === source);
      }
    }

    drawAttention() {
      const { attention, operations, words } = this.data;
      const [layer, head] = this.find("select").value.split(" ").map(Number);
      const labels = operations.length ? operations : [...words, "(end)"];
      const table = make("table", "attention");
      const top = table.createTHead().insertRow();
      top.append(make("td"), ...this.sources.map((word) => make("th", "", word.textContent)));
      const body = table.createTBody();
      labels.forEach((label, step) => {
        const row = body.insertRow(), { read } = run(operations, step);
        const heads = head === undefined ? attention[layer] : [attention[layer][head]];
        row.append(make("th", "", label));
        this.sources.forEach((word, at) => {
          const share = Math.round(heads.reduce((sum, map) => sum + map[step][at], 0) / heads.length);
          const cell = make("td", operations.length && at === read ? "under-head" : "");
          cell.style.setProperty("--share", share / 100);
          cell.title = cell.ariaLabel = `${share}% on ${word.textContent}`;
          row.append(cell);
        });
      });
      this.find(".map").replaceChildren(table);
      this.markAttention();
    }

    markAttention() {
      const stepping = this.step < this.data.operations.length;
      this.root.querySelectorAll(".attention tbody tr").forEach((row, at) => {
        row.classList.toggle("now", stepping && at === this.step - 1);
      });
    }
  }

  document.querySelectorAll("[data-translation]").forEach((root) => new Card(root));
})();
