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

// The run that an address means. It may give a short id as the page shows it, or a baseline's run.
function runNamed(id, isBaseline) {
  const whole = runsByKey.get(keyOf({ id, isBaseline })) ?? runsByKey.get(keyOf({ id, isBaseline: true }));
  if (whole) return whole;
  const ending = runs.filter((run) => id.length >= SHORTEST_ID && run.id.endsWith(id));
  const alike = ending.filter((run) => Boolean(run.isBaseline) === isBaseline);
  const meant = alike.length ? alike : ending;
  return meant.length === 1 ? meant[0] : { id, isBaseline, alike: meant };
}

const SHORTEST_ID = 6;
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
const [overall] = figuresOf("overall");
const number = (value) => value.toLocaleString("en-US");
const verbFor = (count) => (count > 1 ? "are" : "is");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const span = (style, ...children) => h("span", { class: style }, children);

const button = (label, onclick, attributes = {}) => h("button", { type: "button", onclick, ...attributes }, label);

const TONES = {
  attributed: "bad", cause: "bad", failed: "fair", fail: "bad", secondary: "fair", suspect: "fair",
  warning: "fair", unexplained: "fair", passed: "good", pass: "good",
};
const pill = (word, style = TONES[word] ?? "none") => span(`pill ${style}`, word);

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
  if (rate === 1) return "good";
  return rate >= FAIR_FROM ? "fair" : "bad";
}

// Where only failures can be seen, as of a tool with no checks, "0%" would read as "always fails".
const showsOnlyFailures = (score) => score.rate === 0 && score.unchecked > 0;

const isFailed = (run) => run.status === "attributed" || run.status === "unexplained";
const current = runs.filter((run) => !run.isBaseline);
const accused = new Set(current.map((run) => run.accused));

// Whether an agent or a handoff is where some run's failure started.
const isACause = (figure) => figuresOf("cause").some(({ kind, agent, consumer }) => {
  if (figure.type === "node") return agent === figure.agent || accused.has(figure.agent);
  return kind !== "unexplained" && agent === figure.producer && [null, figure.consumer].includes(consumer);
});

// Among agents and handoffs, red is kept for the causes: an error that was recovered from is amber.
function grade(figure, score) {
  // A mistake of an agent's model call counts in the model's score, and not in the agent's.
  const answersForAStep = figure.type === "node" &&
    figuresOf("cause").some(({ kind, agent }) => kind === "step" && agent === figure.agent);
  if (answersForAStep && score.rate === null) return { style: "bad", text: "a cause" };
  if (score.rate === null) return { style: "none", text: "unchecked" };
  const text = showsOnlyFailures(score) ? `${number(score.failed)} failed` : score.said;
  if (!score.failed && !answersForAStep) return { style: "good", text };
  if (figure.type === "node" || figure.type === "edge") return { style: isACause(figure) ? "bad" : "fair", text };
  return { style: tone(score.rate), text };
}

// A handoff has two scores, and is as good as the worse of them.
function gradeOf(figure) {
  if (figure.type !== "edge") return grade(figure, figure.score);
  const { judged, contract } = figure;
  const isJudgedWorse = (judged.rate ?? Infinity) < (contract.rate ?? Infinity);
  return grade(figure, isJudgedWorse ? judged : contract);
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

const scoreBar = (score, style) =>
  bar(["good", score.passed], [style, score.failed], ["none", score.unchecked]);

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
