// What a search matches. `names` has each line's row number, id and file; `cells` its values, under `columns`;
// and `answers` its predicted class.
const plain = (text) => text.toLowerCase().replace(/\s+/g, " ").trim();
const ungrouped = (text) => /^-?\d{1,3}(,\d{3})+(\.\d+)?$/.test(text) ? text.replaceAll(",", "") : text;
// Numbers are compared without separators of thousands, or zeros that end a fraction.
const canonical = (text) => ungrouped(text).replace(/^(-?\d+)(?:\.0+|(\.\d*[1-9])0+)$/, "$1$2");
const LONGEST_TERM = 12; // In words.

function searcher({ names, groups, answers, columns, cells, briefs }) {
  const ids = new Map(), numbers = new Map(), listed = new Map(), valued = new Map(), predicted = new Map();
  const places = new Map(columns.map((name, at) => [plain(name), at]));
  const note = (map, term, line) => map.has(term) ? map.get(term).push(line) : map.set(term, [line]);
  cells = cells.map((row) => row.map(plain));
  names.forEach((name, line) => {
    const [row, ...others] = plain(name).split(" · ");
    for (const one of [row, ...others, plain(name)]) note(ids, one, line);
    note(numbers, row.slice("row ".length), line);
    for (const part of plain(briefs[line]).split(" · ")) note(listed, part, line);
    for (const cell of [...cells[line], plain(groups?.[line] ?? "")]) note(valued, canonical(cell), line);
    if (answers?.[line]) note(predicted, plain(answers[line]), line);
  });
  const hasIds = names.some((name) => name.includes(" · "));
  const where = (test) => names.flatMap((_, line) => test(line) ? [line] : []);

  // The lines that have a term as a whole value, or as `column: value`. It is undefined where the term is neither.
  function withValue(term) {
    const found = valued.get(canonical(term));
    if (found) return found;
    for (const { index, 0: colon } of term.matchAll(/ ?[:=] ?/g)) {
      const name = term.slice(0, index), at = places.get(name), value = term.slice(index + colon.length);
      if (at === undefined && name === "prediction" && predicted.has(value)) return predicted.get(value);
      if (at === undefined || !value) continue;
      const wanted = canonical(value);
      const lines = [...where((line) => canonical(cells[line][at] ?? "") === wanted), ...listed.get(term) ?? []];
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

  // A phrase is cut only as far as it must be: at separators, then at commas, and then into the longest known runs.
  function terms(phrase, cuts = [/[;·]/, /,/]) {
    const isKnown = (term) => ids.has(term) || predicted.has(term) || withValue(term);
    if (isKnown(phrase)) return [phrase];
    if (cuts.length) return phrase.split(cuts[0]).map(plain).filter(Boolean).flatMap((part) => terms(part, cuts.slice(1)));
    const words = phrase.split(" "), found = [];
    for (let at = 0, size; at < words.length; at += size) {
      size = Math.min(LONGEST_TERM, words.length - at);
      while (size > 1 && !isKnown(words.slice(at, at + size).join(" "))) size--;
      found.push(words.slice(at, at + size).join(" "));
    }
    return found;
  }

  // A line must match every value and word, and any one of the ids. `first` are the lines that were asked for by name.
  return (query) => {
    const all = terms(plain(query));
    // Among pasted ids, a number that is no row's id must not bring up the row that has it as its number.
    const named = (term) => ids.get(term) ?? (hasIds && all.length > 1 ? undefined : numbers.get(term));
    const known = all.filter(named), first = new Set(known.flatMap(named)), missing = [];
    const byName = known.length > 1 || known.some((term) => !withValue(term));
    const sets = byName ? [first] : [];
    for (const term of all.filter((term) => !(byName && named(term)))) {
      const lines = !byName ? withValue(term) ?? withWord(term) : isNaN(term) && (withValue(term) ?? predicted.get(term));
      if (lines) sets.push(new Set([...lines, ...predicted.get(term) ?? [], ...all.length === 1 ? first : []]));
      else missing.push(query.split(/[\s;·,]+/).find((typed) => plain(typed) === term) ?? term);
    }
    return { matches: (line) => sets.every((set) => set.has(line)), first, missing };
  };
}
