// The page's data, and the small parts that every section is made of.
// Recorded text enters the page only as text nodes and attribute values, never as markup.

const report = JSON.parse(document.getElementById("report").textContent);
const runs = JSON.parse(document.getElementById("runs").textContent);
report.figures.forEach((figure, number) => { figure.number = number; });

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

// Rounding must not hide the one failure in 10,000, or the one pass.
function percent(rate) {
  if (rate === null || rate === undefined) return "–";
  if (rate === 0 || rate === 1) return `${rate * 100}%`;
  if (rate < 0.0005) return "<0.1%";
  return `${Math.min(rate * 100, 99.9).toFixed(1)}%`;
}

function duration(ms) {
  if (ms === null) return "–";
  if (ms < 9.95) return ms < 0.05 ? "<0.1 ms" : `${ms.toFixed(1)} ms`;
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  return ms < 120000 ? `${(ms / 1000).toFixed(1)} s` : `${(ms / 60000).toFixed(1)} min`;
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
  if (!showsOnlyFailures(score)) return { style: tone(score.rate), text: percent(score.rate) };
  const atBest = score.unchecked / (score.failed + score.unchecked);
  return { style: atBest < FAIR_FROM ? "bad" : "fair", text: `${number(score.failed)} failed` };
}

// A handoff has two scores, and is as good as the worse of them.
function gradeOf(figure) {
  if (figure.type !== "edge") return grade(figure.score);
  return grade((figure.judged.rate ?? 2) < (figure.contract.rate ?? 2) ? figure.judged : figure.contract);
}

function address(figure, run, step) {
  return `#${[figure.number, run, step].filter((part) => part !== undefined).join("/")}`;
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
  return score.interval && !showsOnlyFailures(score) ? `95% interval ${score.interval.map(percent).join(" to ")}` : "";
}

function tally(score) {
  return ["passed", "failed", "unchecked"]
    .filter((result) => score[result])
    .map((result) => `${number(score[result])} ${result}`)
    .join(" · ");
}

const shares = (list) =>
  list.map((share) => `${share.name || "the value"} (${number(share.count)})`).join(", ");
