// One figure, and one of the runs behind it; or a run by itself.

const KINDS = {
  cause: "Cause", drift: "Drift", guard: "Rule", edge: "Handoff", node: "Agent", path: "Path", overall: "Totals",
};
const BASES = {
  replayed: "confirmed by replay", observed: "observed by code", judged: "a model's judgement",
  suspected: "suspected from a sign, and not proven",
};
const RUN_TITLES = { received: "the run's input", sent: "the run's output", raised: "the run raised" };
const STEPS_AT_ONCE = 500;

// `step` is a step's index, "run" for the run's own input and output, "chat", or undefined.
function inspection({ figure, run, step, notice }) {
  const [kind, title] = titleOf(figure, run);
  const listed = runList.found.indexOf(run);
  return [
    h("header", {},
      h("div", {}, span("label", kind), h("h2", { tabindex: -1 }, title)),
      span("actions",
        !figure && listed >= 0 && pager("run", runList.found, listed, addressInList),
        button("Enlarge", () => enlarge(true), { class: "enlarge" }),
        button("Close", closeInspector, { class: "close" }))),
    notice && h("p", { class: "notice finding fair", role: "alert" }, notice),
    figure && h("dl", { class: "facts" },
      factsOf(figure).map(([label, value]) => value && [h("dt", {}, label), h("dd", {}, value)]),
      figure.groups.map((group, at) => exampleLinks(figure, group, at, run))),
    run && (run.details ? runView(figure, run, step) : absentRun(run)),
  ].filter(Boolean);
}

function titleOf(figure, run) {
  if (figure) return [KINDS[figure.type], figure.title];
  if (run) return ["Run", shortId(run, 10)];
  return ["Link", "Not found"];
}

function exampleLinks(figure, group, groupNumber, shownRun) {
  const links = runsIn(group).map((run, place) => h("a", {
    href: address(figure, run), title: visible(run.id), "data-key": `run-${groupNumber}-${place}`,
    class: !run.details && "absent", "aria-current": shownRun && keyOf(run) === keyOf(shownRun) && "true",
  }, shortId(run, SHORTEST_ID)));
  return [h("dt", {}, group.label), h("dd", { class: "examples" }, links)];
}

// Links to the neighbours of `items[at]`.
function pager(noun, items, at, addressOf) {
  const link = (by, word, arrow) => items[at + by] === undefined
    ? h("span", { class: "button", "aria-hidden": "true" }, arrow)
    : h("a", { href: addressOf(items[at + by]), class: "button", "aria-label": `${word} ${noun}`,
      "data-key": `${word}-${noun}` }, arrow);
  return span("pager", link(-1, "Previous", "←"), link(1, "Next", "→"));
}

function factsOf(figure) {
  const scored = (label, name) => {
    const score = figure[name];
    const was = figure.was[name]?.said && ` (was ${figure.was[name].said})`;
    if (score.rate === null) return [label, name !== "judged" && span("muted", "unchecked", was)];
    const toned = (text) => h("b", { class: `toned ${grade(figure, score).style}` }, text);
    const range = span("muted whole", interval(score));
    if (showsOnlyFailures(score)) return [label, [toned(tally(score)), was, range]];
    return [label, [toned(score.said), was, ` · ${tally(score)} `, range]];
  };
  const outOf = ([count, total]) => `${number(count)} of ${counted(total, "run")}`;
  switch (figure.type) {
    case "cause":
      return [
        ["Failed runs", [`${number(figure.count)}, ${figure.said} of all that failed `,
          listButton(figure.fingerprint)]],
        ["Rule", figure.rule],
        ["Basis", figure.bases.map((each) => `${BASES[each.name]} (${number(each.count)})`).join(", ")],
        ["Fingerprint", figure.fingerprint],
      ];
    case "drift":
      return [["Change", figure.message], ["Seen in", `${outOf(figure.after)}, was ${outOf(figure.before)}`]];
    case "guard":
      return [["How often", counted(figure.count, "time")]];
    case "edge":
      return [scored("Contract", "contract"), scored("Judged", "judged"), ["Broken fields", shares(figure.fields)]];
    default: {
      const { p50, p95, tokens_in, tokens_out } = figure.usage;
      return [
        scored("Score", "score"),
        ["Latency", p50 && `median ${p50}, p95 ${p95}`],
        ["Tokens", tokens_in + tokens_out && `${number(tokens_in)} in, ${number(tokens_out)} out`],
        ["Versions", shares(figure.versions ?? [])],
      ];
    }
  }
}

function heading(run) {
  return h("p", { class: "heading" }, pill(run.status), run.isBaseline && pill("baseline"), h("b", {}, run.name),
    span("muted", run.facts.join(" · ")), run.details?.metadata?.map((pair) => span("tag", pair)));
}

function absentRun(run) {
  if (run.alike?.length) {
    return h("article", { class: "run" }, h("p", { role: "alert" }, `The ids of ${counted(run.alike.length, "run")} end so:`),
      h("div", { class: "rows" }, run.alike.slice(0, RUNS_AT_ONCE).map(runRow)));
  }
  const isSaved = run.isBaseline && report.baseline && !report.baseline.paths;
  return h("article", { class: "run" }, h("div", { class: "matter" },
    run.status && heading(run),
    run.reason && h("p", { class: "finding bad" }, run.place && `${run.place}: `, run.reason),
    h("p", { role: "alert" }, `The run ${visible(run.id)} is not in this page. `,
      isSaved && "The baseline was a saved scorecard, which holds no runs. ", "To draw it:"),
    commandFor(run)));
}

// What is drawn of a run: `view` has its payloads, unless it is the chat, and `shown` their steps.
function viewOf({ steps = [], views, chat, ends, opening }, figure, wanted) {
  const ofFigure = views?.[figure?.number];
  if (chat && (wanted === "chat" || (wanted === undefined && !ofFigure))) return { isChat: true, shown: ["chat"] };
  if (typeof wanted === "number") {
    const step = steps.find((each) => each.index === wanted);
    return { step, view: step?.view ?? [], shown: [wanted] };
  }
  const view = wanted === "run" ? ends : ofFigure ?? opening;
  return { view, shown: view.map(([index]) => index ?? "run"), isOfFigure: view === ofFigure };
}

function runView(figure, run, wanted) {
  const { findings = [], asides = [], path = [], steps = [], symptom, chat, opening, prompt } = run.details;
  const { isChat, isOfFigure, step, view, shown } = viewOf(run.details, figure, wanted);
  const search = figure ? NO_SEARCH : runList.search;
  // The attributes of a link to a step, from some `place` in the inspector.
  const link = (index, place, style) => ({
    href: address(figure, run, index), "data-key": `${place}-${index}`,
    class: shown.includes(index) ? `${style} shown` : style,
  });
  const hasCause = findings[0]?.standing === "cause";
  const drawnFindings = findings.map((each) => finding(each, link, chat));
  const leading = (hasCause || findings[0]?.standing === "warning") && drawnFindings.shift();
  const speakers = new Set(steps.filter((each) => path.includes(each.index)).map((each) => each.agent));
  const stops = ["run", ...steps.map((each) => each.index)];
  if (chat) stops.unshift("chat");
  // Of the baseline's runs, a drift marks the value to compare with, which is no fault.
  const isToCompare = run.isBaseline && figure?.type === "drift" && isOfFigure;
  return h("article", { class: isToCompare ? "run to-compare" : "run" },
    h("div", { class: "matter" },
      heading(run),
      !hasCause && symptom && h("p", { class: "finding fair" }, symptom),
      leading,
      prompt && typeof wanted !== "number" && promptPane(prompt),
      path.length && (!chat || speakers.size > 1) && trail(path, steps, link),
      h("p", { class: "stop" },
        pager("step", stops, stops.indexOf(shown[0]), (index) => address(figure, run, index)),
        span("muted", typeof shown[0] === "number" && `Step ${shown[0]} · `,
          `${counted(run.details.stepCount ?? 0, "step")} in all`),
        chat && !isChat && h("a", link("chat", "stop", "button"), "Conversation"),
        button("Open all", openAll, { class: "open-all" })),
      step?.source && h("code", { class: "source" }, step.source),
      isChat ? conversation(run, link, search) : payloads(run, view, wanted, search),
      step?.checks && checkList(step.checks, hasCause && opening.some(([index]) => index === wanted)),
      drawnFindings,
      hasCause && symptom && asideOf(["Symptom", symptom]),
      asides.map(asideOf),
      commandFor(run)),
    h("nav", { "aria-label": "Steps" }, h("h3", { class: "label" }, "Steps"),
      h("ol", { class: "steps" }, stepRows(run, link, shown))));
}

const asideOf = ([label, text]) => h("p", { class: "aside" }, h("b", {}, `${label} `), text);

// Red is kept for the checks that failed at the cause.
function checkList(checks, isAtTheCause) {
  return h("ul", { class: "checks" }, checks.map(([status, name, reason]) => h("li", {},
    status === "fail" && !isAtTheCause ? pill(status, "fair") : pill(status),
    h("span", {}, h("b", {}, name), reason && ` ${reason}`))));
}

const notWhole = (commands) =>
  h("p", { class: "left-out" }, "Part of this is not in the page. To print it whole: ", commands);

function promptPane(at) {
  const lines = new Drawing(true, NO_SEARCH).lines(at, { bare: true });
  return h("div", { class: "prompt" }, pane("the prompt that it ran under", lines));
}

function payloads(run, view, wanted, search) {
  const { steps, stepCount = 0 } = run.details;
  const printing = (index) => commandFor(run, index === null ? "--json" : `--step ${index}`);
  if (!view.length) {
    return h("p", { class: "payloads left-out", role: "alert" }, wanted < stepCount
      ? [`The payloads of step ${wanted} are not in this page. To print them: `, printing(wanted)]
      : `This run has no step ${wanted}.`);
  }
  const panes = view.map(([index, verb, at, ...marks]) => {
    if (index === null) return payloadPane(RUN_TITLES[verb], at, marks, search);
    const { agent } = steps.find((step) => step.index === index);
    return payloadPane(`${agent} (step ${index}) ${verb}`, at, marks, search);
  });
  const cut = new Set(view.filter(([, , at]) => wasCut[at]).map(([index]) => index));
  return [h("div", { class: "payloads" }, panes), cut.size && notWhole([...cut].map(printing))];
}

function conversation(run, link, search) {
  const { chat, findings = [], steps, stepCount } = run.details;
  const drawing = new Drawing(true, search);
  const turns = chat.map(([index, at]) => {
    if (index === null) return values[at][0] === "turn" ? drawing.turn(at) : drawing.lines(at);
    const found = findings.filter((each) => each.step === index);
    const { leftOut } = steps.find((each) => each.index === index);
    const [, role, speaker, content] = values[at];
    // A reply that calls tools is a message already, and needs only its speaker.
    const isOneMessage = values[content][0] === "message" && values[content].length === 3;
    const isReply = isOneMessage && values[role] === "assistant";
    const turn = drawing.turn(isReply ? values[content][2] : at, {
      link: link(index, "turn", ""), marked: found.some((each) => each.standing === "cause"),
      aside: found.map((each) => h("p", { class: "remark" }, pill(each.standing), ` ${each.reason}`)),
    });
    turn.classList.toggle("warned", found.length > 0);
    if (isReply) turn.querySelector("b").textContent = previewOf(speaker, 80);
    turn.querySelector(".speaker").append(span("muted", ` · step ${index}`));
    return [leftOut && h("p", { class: "folded muted" }, `… ${counted(leftOut, "step")}, not in this page`), turn];
  });
  const isCut = steps.length < stepCount || chat.some(([, at]) => wasCut[at]);
  return [h("div", { class: "payloads conversation" }, pane("the conversation", turns)),
    isCut && notWhole(commandFor(run, "--json"))];
}

function finding({ standing, step, place, source, reason, basis, rule, evidence = [], note, advice }, link, hasChat) {
  const whereFrom = (index) => {
    if (index === null) return h("a", link(hasChat ? "chat" : "run", "quotation", "where"), "the run");
    return h("a", link(index, "quotation", "where"), `step ${index}`);
  };
  const quotations = evidence.filter(([, words]) => words !== rule).map(([index, words]) =>
    span("reason quotation", `“${words}”`, span("muted", " · ", whereFrom(index))));
  return h("p", { class: `finding ${TONES[standing] ?? "none"}` },
    span("label", basis === "suspected" ? "likely cause" : standing), " ", h("b", {}, place),
    step !== null && [" ", h("a", link(step, standing, "where"), `step ${step}`)], span("muted", ` · ${BASES[basis]}`),
    source && [" ", h("code", { class: "source" }, source)],
    span("reason", reason), quotations, rule && span("reason", `Rule: “${rule}”`),
    [note, advice].map((said) => said && span("reason muted", said)));
}

// `path` has the indexes of steps, and `{ leftOut }` for a gap. A gap of 0 parts two that nothing joins.
function trail(path, steps, link) {
  const stops = path.map((each) => steps.find((step) => step.index === each) ?? each);
  const cause = stops.findIndex((step) => step.standing === "cause");
  const joint = (at) => {
    if (path[at].leftOut === 0 || path[at - 1]?.leftOut === 0) return "apart";
    return at > cause && "reached";
  };
  const label = (stop, at) => {
    if (typeof path[at] === "object") {
      return span("gap muted", stop.leftOut ? `… ${counted(stop.leftOut, "step")}` : "no handoff");
    }
    const style = stop.standing === "passed" ? "" : TONES[stop.standing];
    return h("a", link(stop.index, "trail", style ?? ""), stop.agent);
  };
  return h("ol", { class: "trail", "aria-label": "The path through the cause" },
    h("li", {}, h("a", link("run", "trail", cause < 0 ? "bad" : ""), "input")),
    stops.map((stop, at) => h("li", { class: joint(at) }, label(stop, at))));
}

function stepRows(run, link, shown) {
  const { steps = [], findings = [], chat } = run.details;
  const warned = new Set(findings.filter((each) => each.standing === "warning").map((each) => each.step));
  const namedRow = (name, label) => h("li", {}, h("a", link(name, "step", "step"), span("index"), label));
  const rowOf = (step) => [
    step.leftOut && h("li", { class: "muted folded" },
      `… ${counted(step.leftOut, "step")}, not in this page. For the last: `,
      commandFor(run, `--step ${step.index - 1}`)),
    h("li", {}, h("a", { ...link(step.index, "step", "step"), "--depth": Math.min(step.depth ?? 0, 10) },
      span("index", `${step.index}`),
      span("what", h("b", {}, step.agent), span("muted", ` ${step.facts ?? ""}`),
        step.view && span("reason preview muted", previewOf(step.view[1][2])),
        step.remark && span("reason", step.remark)),
      warned.has(step.index) && pill("warning"), step.standing && pill(step.standing))),
  ];
  const rowsBetween = (start, end) => {
    const rows = steps.slice(start, end).map(rowOf);
    if (end >= steps.length) return rows;
    const more = opener(`… ${counted(steps.length - end, "more step")}`, () => rowsBetween(end, end + STEPS_AT_ONCE));
    return [rows, h("li", { class: "folded" }, more)];
  };
  const lastShown = steps.findLastIndex((step) => shown.includes(step.index));
  return [chat && namedRow("chat", "The conversation"), namedRow("run", "The run's input and output"),
    rowsBetween(0, Math.max(STEPS_AT_ONCE, lastShown + 10))];
}
