// The figures: the headline, the ranked causes, drift, blocks and retries, and the three tables of scores.

const ROWS_AT_FIRST = 8;

function masthead() {
  const against = report.baseline && `, against a baseline of ${number(report.baseline.runs)}`;
  return h("header", { class: "masthead" },
    h("p", { class: "brand" }, h("b", {}, "culpable"), span("subject", report.name),
      span("muted", counted(report.runs, "run"), against),
      span("actions", button("Find a run", findRun), button("Light / dark", switchTheme))),
    h("div", { class: "lede" }, h("div", {}, h("h1", {}, headline()), warningsLine()), tiles()));
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme || preferred) === "dark" ? "light" : "dark";
}

function headline() {
  const { passed, failed, unchecked } = overall.score;
  if (report.leader) return leadingCause(report.leader, failed);
  if (failed) return `${counted(failed, "run")} failed, and no cause was found`;
  if (!passed) return "No run is known to have failed, but none was fully checked";
  if (unchecked) return `No run is known to have failed; ${number(unchecked)} unchecked`;
  return "Every run passed";
}

function leadingCause(leader, failed) {
  const unexplained = report.statuses.unexplained ?? 0;
  const linked = (label, isItsCause) => {
    const cause = figuresOf("cause").find(isItsCause);
    return cause ? h("a", linkTo(cause), label) : label;
  };
  const place = linked(leader.title, ({ title, kind }) => title === leader.title && kind !== "unexplained");
  const caused = leader.isLikely ? "likely caused" : "caused";
  if (unexplained >= leader.count) {
    return [`${number(unexplained)} of ${number(failed)} failed runs ${verbFor(unexplained)} `,
      linked("unexplained", ({ kind }) => kind === "unexplained"),
      span("rest", " ", place, ` ${caused} ${number(leader.count)}`)];
  }
  let which = `${number(leader.count)} of ${number(failed)} failed runs`;
  if (failed <= 1) which = "the one failed run";
  else if (leader.count === failed) which = `all ${number(failed)} failed runs`;
  return [place, ` ${caused} ${which}`,
    unexplained && span("rest", ` ${number(unexplained)} ${verbFor(unexplained)} unexplained`)];
}

function warningsLine() {
  const warned = current.filter((run) => run.warning).length;
  const among = current.length < report.runs ? ` of the ${number(current.length)} listed` : "";
  return warned && h("p", { class: "muted" }, `Warnings in ${counted(warned, "run")}${among} `, listButton("warnings"));
}

function tiles() {
  const { score, usage } = overall;
  const tile = (group, label, value, style, remark) => {
    const [run] = overall.groups.filter((each) => each.label === group).flatMap(runsIn);
    return h(run ? "a" : "div", { href: run && address(overall, run), class: style },
      span("label", label), span("value", value || "–"), span("muted", remark));
  };
  const before = overall.was.score;
  const was = before?.said && !showsOnlyFailures(before) && `was ${before.said}`;
  const passed = score.rate === null || showsOnlyFailures(score)
    ? tile("Passed", "Passed", "", "", "no run was checked whole")
    : tile("Passed", "Passed", score.said, tone(score.rate), was || counted(score.passed, "run"));
  return h("nav", { class: "tiles", "aria-label": "Totals" },
    passed,
    tile("Failed", "Failed", number(score.failed), "",
      `${number(report.statuses.unexplained ?? 0)} unexplained`),
    tile("Unchecked", "Unchecked", number(score.unchecked), "", "counted apart"),
    tile("Slowest", "Latency, p95", usage.p95, "", usage.p50 ? `median ${usage.p50}` : "not recorded"));
}

function section(type, title, remark, rows, wrap, whenEmpty) {
  const later = rows.length > ROWS_AT_FIRST + 2 ? rows.slice(ROWS_AT_FIRST) : [];
  later.forEach((row) => { row.hidden = true; });
  const showAll = (event) => {
    later.forEach((row) => { row.hidden = false; });
    (later[0].querySelector("a") ?? later[0]).focus();
    event.currentTarget.remove();
  };
  const against = type === "drift" ? ` --baseline ${report.baseline.paths ?? "PATH"}` : "";
  return h("section", { class: "card", id: `${type}s` },
    h("header", {}, h("h2", {}, title), span("muted", remark)),
    rows.length ? wrap(rows) : h("p", { class: "foot" }, whenEmpty),
    later.length && button(`Show ${number(later.length)} more`, showAll, { class: "foot" }),
    report.leftOut[type] && h("p", { class: "foot" },
      `${number(report.leftOut[type])} more are left out. `,
      h("code", {}, `culpable score ${report.paths}${against} --json`), " has them all."));
}

const asList = (rows) => h("div", { class: "rows" }, rows);

const isJudged = (cause) => cause.bases.length > 0 && cause.bases.every((each) => each.name === "judged");

// A judge words each reason anew, so one stands for the rest.
function reasonsOf(cause) {
  if (isJudged(cause) && cause.count > 1 && cause.reason) return [`For example: ${cause.reason}`];
  return cause.reasons.length ? cause.reasons : [cause.category];
}

function causesSection() {
  const rows = figuresOf("cause").map((cause, rank) =>
    h("a", { ...linkTo(cause), class: "row" },
      span("rank", `${rank + 1}`),
      span("what", h("b", {}, cause.title), cause.kind !== "unexplained" && span("tag", cause.kind),
        cause.field && span("tag", cause.field),
        isJudged(cause) && cause.category && span("tag", cause.category.replaceAll("_", " ")),
        cause.rule && span("reason rule", `Rule: “${cause.rule}”`),
        reasonsOf(cause).map((reason) => span("reason common", reason)),
        cause.missed_by.length && span("reason muted", `Missed by ${shares(cause.missed_by)}`),
        cause.suspects.length && span("reason muted", `First suspect: ${shares(cause.suspects)}`),
        ...cause.associations.map(({ message, failed, good }) => span("reason muted",
          `Associated, not proven: ${message} in ${failed.map(number).join(" of ")} failed runs ` +
          `and ${good.map(number).join(" of ")} good ones`))),
      span("amount", h("b", {}, number(cause.count)), span("muted", ` · ${cause.said}`),
        bar([cause.kind === "unexplained" ? "fair" : "bad", cause.share], ["none", 1 - cause.share]))));
  return section("cause", "Causes", "failed runs, by where the failure started", rows, asList,
    "No run is known to have failed.");
}

function driftSection() {
  if (!report.baseline) return null;
  const rows = figuresOf("drift").map((drift) =>
    h("a", { ...linkTo(drift), class: "row" },
      span(`rank dot ${drift.alarm ? "fair" : "good"}`),
      span("what", h("b", {}, drift.title), span("tag", drift.kind.replaceAll("_", " ")),
        span("reason", drift.message)),
      span("amount", span("muted", `${drift.said[0]} → `), h("b", {}, drift.said[1]))));
  return section("drift", "Drift", "what differs from the baseline by more than chance", rows, asList,
    "Nothing has drifted.");
}

function guardsSection() {
  const rows = figuresOf("guard").map((guard) =>
    h("a", { ...linkTo(guard), class: "row" },
      span("what", h("b", {}, guard.title)), span("amount", h("b", {}, number(guard.count)))));
  return rows.length && section("guard", "Blocked and retried", "how often each rule stepped in", rows, asList);
}

function scoreCell(figure, name) {
  const score = figure[name];
  if (score.rate === null) return span("muted", "unchecked");
  const was = figure.was[name];
  const moved = was?.said && (was.rate < score.interval[0] - 1e-9 || was.rate > score.interval[1] + 1e-9);
  const { style, text } = grade(figure, score);
  return h("span", { class: `score ${style}`, title: `${tally(score)}\n${interval(score)}` },
    h("b", {}, text), moved && !showsOnlyFailures(score) && span("muted", ` was ${was.said}`), scoreBar(score, style));
}

function scoresSection(type, title, remark, columns) {
  const rows = figuresOf(type).map((figure) =>
    h("tr", { "data-figure": figure.number,
              onclick: (event) => event.target.closest("a") || event.currentTarget.querySelector("a").click() },
      h("th", { scope: "row" }, h("a", { href: address(figure) }, figure.title),
        figure.type === "node" && figure.kind !== "agent" && span("tag", figure.kind)),
      columns.map(([, style, cell]) => h("td", { class: style }, cell(figure)))));
  const head = h("tr", {}, h("th", { scope: "col" }, title.slice(0, -1)),
    columns.map(([label, style]) => h("th", { scope: "col", class: style }, label)));
  return section(type, title, remark, rows,
    (body) => h("table", {}, h("thead", {}, head), h("tbody", {}, body)), "None were recorded.");
}

function scoresSections() {
  const tokens = ({ usage }) => usage.tokens_in + usage.tokens_out;
  const spending = [
    ["p95", "count minor", ({ usage }) => usage.p95 || "–"],
    tokens(overall) && ["Tokens", "count minor", (each) => number(tokens(each))],
  ].filter(Boolean);
  const scored = (label, name) => [label, "scored", (figure) => scoreCell(figure, name)];
  const count = (label, name) => [label, "count", (figure) => number(figure[name])];
  const hasJudged = figuresOf("edge").some((edge) => edge.judged.rate !== null);
  return [
    scoresSection("edge", "Handoffs", "what one agent passed to the next",
      [count("Count", "handoffs"), scored("Contract", "contract"),
       ...(hasJudged ? [scored("Judged", "judged")] : [])]),
    scoresSection("node", "Agents", "each one's own work, on what it received",
      [count("Steps", "steps"), ...spending, scored("Passed", "score")]),
    scoresSection("path", "Paths", "end to end; * marks an agent that ran again",
      [count("Runs", "runs"), ...spending, scored("Passed", "score")]),
  ];
}
