// What a search matches. `names` has each line's row number, id and file; `cells` its values, under `columns`.
const plain = (text) => text.toLowerCase().replace(/\s+/g, " ").trim();
const LONGEST_TERM = 12; // In words.

function searcher({ names, groups, columns, cells, briefs }) {
  const named = new Map(), listed = new Map(), valued = new Map(), places = new Map(columns.map((name, at) => [plain(name), at]));
  const note = (map, term, line) => map.has(term) ? map.get(term).push(line) : map.set(term, [line]);
  cells = cells.map((row) => row.map(plain));
  names.forEach((name, line) => {
    const [row, ...others] = plain(name).split(" · ");
    for (const one of [row, row.slice("row ".length), ...others, plain(name)]) note(named, one, line);
    for (const part of plain(briefs[line]).split(" · ")) note(listed, part, line);
    for (const cell of [...cells[line], plain(groups?.[line] ?? "")]) note(valued, cell, line);
  });
  const where = (test) => names.flatMap((_, line) => test(line) ? [line] : []);

  // The lines that have a term as a whole value, or as `column: value`. It is undefined where the term is neither.
  function withValue(term) {
    if (valued.has(term)) return valued.get(term);
    for (const { index, 0: colon } of term.matchAll(/ ?[:=] ?/g)) {
      const at = places.get(term.slice(0, index)), value = term.slice(index + colon.length);
      if (at === undefined || !value) continue;
      const lines = [...where((line) => cells[line][at] === value), ...listed.get(term) ?? []];
      if (lines.length) return lines;
    }
    return listed.get(term);
  }

  let texts;
  function withWord(word) {
    texts ??= names.map((name, line) => [plain(name), plain(groups?.[line] ?? ""), ...cells[line]].join("\n"));
    // Scripts that are written without spaces have no word boundaries to look for.
    if (/[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]/u.test(word)) {
      return where((line) => texts[line].includes(word));
    }
    const whole = new RegExp(`(?<![\\p{L}\\p{N}])${word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")}(?![\\p{L}\\p{N}])`, "u");
    return where((line) => texts[line].includes(word) && whole.test(texts[line]));
  }

  // At each word, the longest run of words that is a name or a value. Failing that, the word alone.
  function* terms(phrase) {
    const isKnown = (term) => named.has(term) || withValue(term);
    if (isKnown(phrase)) return yield phrase;
    for (const part of phrase.split(/[,;·]/).map(plain).filter(Boolean)) {
      const words = part.split(" ");
      for (let at = 0, size; at < words.length; at += size) {
        size = Math.min(LONGEST_TERM, words.length - at);
        while (size > 1 && !isKnown(words.slice(at, at + size).join(" "))) size--;
        yield words.slice(at, at + size).join(" ");
      }
    }
  }

  // A line must match every value and word, and any one of the ids. `first` are the lines that were asked for by name.
  return (query) => {
    const all = [...terms(plain(query))], known = all.filter((term) => named.has(term));
    const first = new Set(known.flatMap((term) => named.get(term))), missing = [];
    const byName = known.length > 1 || known.some((term) => !withValue(term));
    const sets = byName ? [first] : [];
    for (const term of all.filter((term) => !(byName && named.has(term)))) {
      const lines = withValue(term) ?? withWord(term);
      if (byName && !lines.length) missing.push(term);
      else sets.push(new Set(all.length === 1 ? [...lines, ...first] : lines));
    }
    return { matches: (line) => sets.every((set) => set.has(line)), first, missing };
  };
}
