// Finds the words of a search in runs, and marks them.

// Models write typographic signs where people type plain ones.
const SAME_SIGNS = ["[\\p{Pd}−]", "['‘’ʼ′]", "[\"“”„″]"];
const BEFORE_A_HIT = 20;

function patternOf(word) {
  const parts = [...word.normalize().replace(/\s+/g, " ")].map((char) => {
    if (char === " ") return "\\s+";
    return SAME_SIGNS.find((signs) => new RegExp(signs, "u").test(char)) ?? `\\u{${char.codePointAt(0).toString(16)}}`;
  });
  return parts.join("");
}

function wordsOf(run) {
  const { symptom, findings = [], asides = [], steps = [], metadata = [] } = run.details ?? {};
  return [run.id, run.name, run.status, run.facts, run.place, run.reason, run.warning, run.asked, run.fingerprint,
    symptom, asides, metadata,
    findings.map(({ place, reason, category, rule, source }) => [place, reason, category, rule, source]),
    steps.map(({ agent, facts, remark, source }) => [agent, facts, remark, source]),
  ].flat(2).join("\n");
}

// A run's payloads, each as the step that shows it and its number.
function payloadsOf({ details }) {
  const { chat = [], steps = [], ends = [], opening = [] } = details ?? {};
  const sides = [...steps.flatMap((step) => step.view ?? []), ...ends, ...opening];
  return [...chat.map(([, at]) => ["chat", at]), ...sides.map(([index, , at]) => [index ?? "run", at])];
}

// The words of a query. Quotes keep a phrase together.
class Search {
  constructor(query, inPrompts) {
    const words = [...query.matchAll(/["“”]([^"“”]+)["“”]|[^\s"“”]+/g)].map(([word, phrase]) => phrase ?? word);
    const patterns = words.map(patternOf);
    this.anyWord = new RegExp(patterns.join("|") || "(?!)", "giu");
    this.words = patterns.map((source) => {
      const pattern = new RegExp(source, "iu");
      const holdsIt = (entry) => (typeof entry === "string" ? pattern.test(entry) : entry[0] === "=" && pattern.test(entry[1]));
      return { pattern, holds: valuesWith(holdsIt, (entry) => !inPrompts && isSystemPrompt(entry)) };
    });
  }

  matches(run) {
    return this.words.every(({ pattern, holds }) =>
      pattern.test(run.words ??= wordsOf(run)) || (run.payloads ??= payloadsOf(run)).some(([, at]) => holds[at]));
  }

  isIn(at) {
    return this.words.some(({ holds }) => holds[at]);
  }

  // The start and end of each word in a text.
  hitsIn(text) {
    return [...text.matchAll(this.anyWord)].map((hit) => [hit.index, hit.index + hit[0].length]);
  }

  // The first step of a run whose payloads hold a word, and the text from just before that word.
  firstHit(run) {
    const found = this.words.length && payloadsOf(run).find(([, at]) => this.isIn(at));
    if (!found) return null;
    let [step, at] = found;
    while (typeof values[at] !== "string" && values[at][0] !== "=") {
      at = values[at].findLast((part) => typeof part === "number" && this.isIn(part));
    }
    const [, text] = entryOf(at);
    const start = Math.max(this.hitsIn(text)[0][0] - BEFORE_A_HIT, 0);
    return { step, excerpt: `${start ? "…" : ""}${text.slice(start, start + 200).replace(/\s+/g, " ")}` };
  }
}

const NO_SEARCH = new Search("");

// A text in pieces, of which the hits and the quotations are marked. `written` spells each piece.
function withMarks(text, hits, quoted = [], written = visible) {
  const kinds = new Uint8Array(text.length);
  quoted.forEach(([start, end]) => kinds.fill(1, start, end));
  hits.forEach(([start, end]) => kinds.fill(2, start, end));
  const edges = [...new Set([0, text.length, ...hits.flat(), ...quoted.flat()])]
    .filter((edge) => edge <= text.length).sort((one, other) => one - other);
  return edges.slice(1).map((end, at) => {
    const piece = written(text.slice(edges[at], end));
    const style = [null, "quoted", "hit"][kinds[edges[at]]];
    return style ? h("mark", { class: style }, piece) : piece;
  });
}
