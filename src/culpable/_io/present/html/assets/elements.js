// The page's data, and the small parts that every section is made of.
// Recorded text enters the page only as text nodes and attribute values, never as markup.

const dataIn = (id) => JSON.parse(document.getElementById(id).textContent);
const report = dataIn("report");
const values = dataIn("values");
const runs = dataIn("runs").map(([line, details]) => ({ facts: [], ...line, details }));
report.figures.forEach((figure, number) => { figure.number = number; });

// An address cannot hold half of a surrogate pair.
const keyOf = ({ id, isBaseline }) => `${isBaseline ? "baseline" : "run"} ${id.toWellFormed()}`;
const runsByKey = new Map(runs.map((run) => [keyOf(run), run]));
// A run that the page does not list is known by its id alone.
const runOf = (id, isBaseline) => runsByKey.get(keyOf({ id, isBaseline })) ?? { id, isBaseline };
const runsIn = (group) => group.runs.map((at) => runOf(report.ids[at], group.isBaseline));

const FAIR_FROM = 0.9;

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

function h(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const figuresOf = (type) => report.figures.filter((figure) => figure.type === type);
const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const span = (style, ...children) => h("span", { class: style }, children);

const button = (label, onclick, attributes = {}) => h("button", { type: "button", onclick, ...attributes }, label);

const TONES = {
  attributed: "bad", cause: "bad", failed: "bad", fail: "bad", secondary: "fair", suspect: "fair",
  warning: "fair", unexplained: "fair", passed: "good", pass: "good",
};
const pill = (word) => span(`pill ${TONES[word] ?? "none"}`, word);

// Control characters and direction overrides are shown as escapes, so they cannot disguise a text.
const visible = (text) => text.replace(/(?![\n\t])[\p{C}\p{Zl}\p{Zp}]/gu, (char) =>
  char.split("").map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join(""));

const shortId = ({ id }, length) => visible(id.length > length + 4 ? id.slice(-length) : id);

function shellWord(text) {
  if (/^[\w.:-]+$/.test(text)) return text;
  if (!/\p{C}/u.test(text)) return `'${text.replaceAll("'", "'\\''")}'`;
  const escaped = (char) => `\\U${char.codePointAt(0).toString(16).padStart(8, "0")}`;
  return `$'${text.replace(/['\\]/g, "\\$&").replace(/\p{C}/gu, escaped)}'`;
}

const command = (...words) => h("code", { class: "command" }, ["culpable show", ...words].join(" "));

function commandFor(run, ...more) {
  const paths = (run.isBaseline ? report.baseline?.paths : report.paths) ?? "PATH";
  return command(paths, `--run${run.id.startsWith("-") ? "=" : " "}${shellWord(run.id)}`, ...more);
}

// In heavy traffic the leading cause may still pass 99% of the time, and must not look healthy.
function tone(rate) {
  if (rate === null) return "none";
  return rate === 1 ? "good" : rate >= FAIR_FROM ? "fair" : "bad";
}

// Where only failures can be seen, as of a tool with no checks, "0%" would read as "always fails".
const showsOnlyFailures = (score) => score.rate === 0 && score.unchecked > 0;

function grade(score) {
  if (score.rate === null) return { style: "none", text: "unchecked" };
  if (!showsOnlyFailures(score)) return { style: tone(score.rate), text: score.said };
  const atBest = score.unchecked / (score.failed + score.unchecked);
  return { style: atBest < FAIR_FROM ? "bad" : "fair", text: `${number(score.failed)} failed` };
}

// A handoff has two scores, and is as good as the worse of them.
function gradeOf(figure) {
  if (figure.type !== "edge") return grade(figure.score);
  return grade((figure.judged.rate ?? 2) < (figure.contract.rate ?? 2) ? figure.judged : figure.contract);
}

// Ids, and no positions: a link must mean the same in a report that was built again.
function address(figure, run, step) {
  const parts = { figure: figure?.key, [run?.isBaseline ? "baseline" : "run"]: run?.id, step };
  return `#${new URLSearchParams(Object.entries(parts).filter(([, part]) => part !== undefined))}`;
}

const linkTo = (figure) => ({ href: address(figure), "data-figure": figure.number });

function bar(...parts) {
  const total = parts.reduce((sum, [, count]) => sum + count, 0);
  return h("span", { class: "bar", "aria-hidden": "true" },
    parts.map(([style, count]) => count > 0 && h("i", { class: style, "--share": count / total })));
}

const scoreBar = (score) =>
  bar(["good", score.passed], ["bad", score.failed], ["none", score.unchecked]);

function interval(score) {
  return score.interval && !showsOnlyFailures(score) ? `95% interval ${score.range}` : "";
}

function tally(score) {
  return ["passed", "failed", "unchecked"]
    .filter((result) => score[result])
    .map((result) => `${number(score[result])} ${result}`)
    .join(" · ");
}

const shares = (list) =>
  list.map((share) => `${share.name || "the value"} (${number(share.count)})`).join(", ");
