// One figure, and one of the runs behind it.

const KINDS = { cause: "Cause", drift: "Drift", edge: "Handoff", node: "Agent", path: "Path", overall: "Totals" };
const BASES = { replayed: "confirmed by replay", observed: "observed by code", judged: "a model's judgement" };
const TONES = {
  attributed: "bad", cause: "bad", failed: "bad", fail: "bad", secondary: "fair", suspect: "fair",
  unexplained: "fair", passed: "good", pass: "good",
};

const pill = (word) => span(`pill ${TONES[word] ?? "none"}`, word);

// `step` is a step's index, "run" for the run's own input and output, or undefined.
function inspection(figure, runNumber, step) {
  const run = runs[runNumber];
  return [
    h("header", {},
      h("div", {}, span("label", KINDS[figure.type]), h("h2", { tabindex: -1 }, figure.title)),
      h("button", { type: "button", class: "close", onclick: closeInspector }, "Close")),
    h("dl", { class: "facts" },
      factsOf(figure).filter(([, value]) => value).map(([label, value]) =>
        [h("dt", {}, label), h("dd", {}, value)]),
      figure.groups.map((group, at) => [h("dt", {}, group.label), h("dd", { class: "examples" },
        group.runs.map((each) => h("a",
          { href: address(figure, each), title: report.ids[each], "data-key": `run-${at}-${each}`,
            class: runs[each] ? null : "absent", "aria-current": each === runNumber && "true" },
          report.ids[each].slice(-6))))])),
    run ? runView(figure, runNumber, step) : runNumber !== undefined && absentRun(runNumber),
  ].filter(Boolean);
}

function factsOf(figure) {
  const scored = (label, name) => {
    const score = figure[name];
    if (score.rate === null) return [label, name !== "judged" && span("muted", "unchecked")];
    const { style, text } = grade(score);
    const headline = h("b", { class: `toned ${style}` }, text);
    if (showsOnlyFailures(score)) return [label, [headline, ` · ${number(score.unchecked)} unchecked`]];
    const was = figure.was[name] ?? null;
    return [label, [headline,
      was !== null && ` (was ${percent(was)})`, ` · ${tally(score)} `, span("muted whole", interval(score))]];
  };
  const outOf = ([count, total]) => `${number(count)} of ${counted(total, "run")}`;
  switch (figure.type) {
    case "cause":
      return [
        ["Failed runs", `${number(figure.count)}, ${percent(figure.share)} of all that failed`],
        ["Basis", figure.bases.map((each) => `${BASES[each.name]} (${number(each.count)})`).join(", ")],
      ];
    case "drift":
      return [["Change", figure.message], ["Seen in", `${outOf(figure.after)}, was ${outOf(figure.before)}`]];
    case "edge":
      return [scored("Contract", "contract"), scored("Judged", "judged"), ["Broken fields", shares(figure.fields)]];
    default: {
      const { p50_ms, p95_ms, tokens_in, tokens_out } = figure.usage;
      return [
        scored("Score", "score"),
        ["Latency", p50_ms !== null && `median ${duration(p50_ms)}, p95 ${duration(p95_ms)}`],
        ["Tokens", tokens_in + tokens_out && `${number(tokens_in)} in, ${number(tokens_out)} out`],
        ["Versions", shares(figure.versions ?? [])],
      ];
    }
  }
}

function absentRun(runNumber) {
  return h("article", { class: "run" }, h("p", {}, "This run is not in the page. To draw it:"),
    command(runNumber));
}

function command(runNumber) {
  const id = report.ids[runNumber];
  const word = /^[\w.:-]+$/.test(id) ? id : `'${id.replaceAll("'", "'\\''")}'`;
  return h("code", { class: "command" }, `culpable show PATH --run ${word}`);
}

function runView(figure, runNumber, stepIndex) {
  const run = runs[runNumber];
  const step = run.steps.find((each) => each.index === stepIndex);
  const view = step?.view ?? (stepIndex === "run" ? run.ends : run.views[figure.number] ?? run.opening);
  const shown = view.map(([, , index]) => index ?? "run");
  const link = (index, place, style) => ({
    href: address(figure, runNumber, index), "data-key": `${place}-${index}`,
    class: `${style}${shown.includes(index) ? " shown" : ""}`,
  });
  return h("article", { class: "run" },
    h("p", { class: "heading" }, pill(run.status), h("b", {}, run.name), span("muted", run.facts.join(" · "))),
    run.findings.slice(0, 1).map(finding),
    !run.path.length && run.symptom && h("p", { class: "finding fair" }, run.symptom),
    run.path.length && trail(run, link),
    h("div", { class: "payloads" }, view.map(([title, payload]) => payloadView(title, run.payloads[payload]))),
    step?.checks.length && h("ul", { class: "checks" }, step.checks.map(([status, name, reason]) =>
      h("li", {}, pill(status), h("span", {}, h("b", {}, name), reason && ` ${reason}`)))),
    run.findings.slice(1).map(finding),
    run.path.length && run.symptom && h("p", { class: "aside" }, h("b", {}, "Symptom "), run.symptom),
    run.gaps.map((gap) => h("p", { class: "aside" }, h("b", {}, "Gap "), gap)),
    h("h3", { class: "label" }, "Steps"),
    h("ol", { class: "steps" }, run.steps.map((each) => stepRow(each, link)),
      h("li", {}, h("a", link("run", "step", "step"), span("index"), "The run's input and output"))),
    command(runNumber));
}

function finding({ standing, place, reason, basis, note }) {
  return h("p", { class: `finding ${TONES[standing] ?? "none"}` },
    span("label", standing), " ", h("b", {}, place), span("muted", ` · ${BASES[basis]}`),
    span("reason", reason), note && span("reason muted", note));
}

function trail(run, link) {
  const steps = run.path.map((index) => run.steps.find((step) => step.index === index));
  const cause = steps.findIndex((step) => step.standing === "cause");
  return h("ol", { class: "trail", "aria-label": "The path through the cause" },
    h("li", {}, h("a", link("run", "trail", cause < 0 ? "bad" : ""), "input")),
    steps.map((step, at) => h("li", { class: at > cause ? "reached" : null },
      h("a", link(step.index, "trail", TONES[step.standing] === "good" ? "" : TONES[step.standing] ?? ""),
        step.agent))));
}

function stepRow(step, link) {
  return [
    step.leftOut && h("li", { class: "muted folded" }, `… ${counted(step.leftOut, "step")}`),
    h("li", {}, h("a", { ...link(step.index, "step", "step"), "--depth": Math.min(step.depth, 10) },
      span("index", `${step.index}`),
      span("what", h("b", {}, step.agent), span("muted", ` ${step.facts}`), step.remark && span("reason", step.remark)),
      step.standing && pill(step.standing))),
  ];
}

// Prompts and replies are mostly prose, which reads badly with its newlines escaped.
const withBreaks = (json) => json.replace(/\\./g, (escape) => (escape === "\\n" ? "\n" : escape));

function payloadView(title, lines) {
  return h("figure", {}, h("figcaption", {}, title),
    h("div", { class: "json", tabindex: 0, role: "group", "aria-label": title },
      lines.map(([depth, key, text, marked, note]) => [
        h(marked ? "mark" : "div", { "--depth": Math.min(depth, 12) }, key && span("key", key), withBreaks(text)),
        note && h("div", { class: "note", "--depth": Math.min(depth, 12) }, note),
      ])));
}
