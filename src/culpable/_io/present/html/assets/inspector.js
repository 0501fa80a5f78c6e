// One figure, and one of the runs behind it; or a run by itself.

const KINDS = { cause: "Cause", drift: "Drift", guard: "Rule", edge: "Handoff", node: "Agent", path: "Path", overall: "Totals" };
const BASES = {
  replayed: "confirmed by replay", observed: "observed by code", judged: "a model's judgement",
  suspected: "suspected from a sign, and not proven",
};
const STEPS_AT_ONCE = 500;

// `step` is a step's index, "run" for the run's own input and output, "chat", or undefined.
function inspection({ figure, run, step, notice }) {
  const [kind, title] = figure ? [KINDS[figure.type], figure.title] : run ? ["Run", shortId(run, 10)] : ["Link", "Not found"];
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
      factsOf(figure).filter(([, value]) => value).map(([label, value]) =>
        [h("dt", {}, label), h("dd", {}, value)]),
      figure.groups.map((group, at) => [h("dt", {}, group.label), h("dd", { class: "examples" },
        runsIn(group).map((each, place) => h("a",
          { href: address(figure, each), title: visible(each.id), "data-key": `run-${at}-${place}`,
            class: each.details ? null : "absent", "aria-current": run && keyOf(each) === keyOf(run) && "true" },
          shortId(each, SHORTEST_ID))))])),
    run && (run.details ? runView(figure, run, step) : absentRun(run)),
  ].filter(Boolean);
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
    return [label, [h("b", { class: `toned ${grade(figure, score).style}` }, showsOnlyFailures(score) ? tally(score) : score.said),
      was, !showsOnlyFailures(score) && ` · ${tally(score)} `, span("muted whole", interval(score))]];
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

function runView(figure, run, wanted) {
  const { findings = [], asides = [], path = [], steps = [], views, symptom, chat, ends, opening, prompt } = run.details;
  const search = figure ? NO_SEARCH : runList.search;
  const step = steps.find((each) => each.index === wanted);
  const ofFigure = views?.[figure?.number];
  const isChat = chat && (wanted === "chat" || (wanted === undefined && !ofFigure));
  const view = isChat ? [] : typeof wanted === "number" ? step?.view ?? [] : wanted === "run" ? ends : ofFigure ?? opening;
  const shown = isChat ? ["chat"] : typeof wanted === "number" ? [wanted] : view.map(([index]) => index ?? "run");
  const link = (index, place, style) => ({
    href: address(figure, run, index), "data-key": `${place}-${index}`,
    class: `${style}${shown.includes(index) ? " shown" : ""}`,
  });
  const hasCause = findings[0]?.standing === "cause";
  const leading = hasCause || findings[0]?.standing === "warning" ? 1 : 0;
  const isCause = hasCause && opening.some(([index]) => index === wanted);
  const stops = [...(chat ? ["chat"] : []), "run", ...steps.map((each) => each.index)];
  const row = (index, label) => h("li", {}, h("a", link(index, "step", "step"), span("index"), label));
  const isOneSpeaker = chat && new Set(steps.filter((each) => path.includes(each.index)).map((each) => each.agent)).size < 2;
  // Of the baseline's runs, a drift marks the value to compare with, which is no fault.
  const isToCompare = run.isBaseline && figure?.type === "drift" && view === ofFigure;
  return h("article", { class: isToCompare ? "run to-compare" : "run" },
    h("div", { class: "matter" },
      heading(run),
      !hasCause && symptom && h("p", { class: "finding fair" }, symptom),
      findings.slice(0, leading).map((each) => finding(each, link, chat)),
      prompt && typeof wanted !== "number" && promptPane(prompt),
      path.length && !isOneSpeaker && trail(path, steps, link),
      h("p", { class: "stop" },
        pager("step", stops, stops.indexOf(shown[0]), (index) => address(figure, run, index)),
        span("muted", typeof shown[0] === "number" && `Step ${shown[0]} · `, `${counted(run.details.stepCount ?? 0, "step")} in all`),
        chat && !isChat && h("a", link("chat", "stop", "button"), "Conversation"),
        button("Open all", openAll, { class: "open-all" })),
      step?.source && h("code", { class: "source" }, step.source),
      isChat ? conversation(run, link, search) : payloads(run, view, wanted, search),
      step?.checks && h("ul", { class: "checks" }, step.checks.map(([status, name, reason]) =>
        h("li", {}, pill(status, status === "fail" && !isCause ? "fair" : undefined), h("span", {}, h("b", {}, name), reason && ` ${reason}`)))),
      findings.slice(leading).map((each) => finding(each, link, chat)),
      [...(hasCause && symptom ? [["Symptom", symptom]] : []), ...asides].map(([label, said]) =>
        h("p", { class: "aside" }, h("b", {}, `${label} `), said)),
      commandFor(run)),
    h("nav", { "aria-label": "Steps" }, h("h3", { class: "label" }, "Steps"),
      h("ol", { class: "steps" },
        chat && row("chat", "The conversation"), row("run", "The run's input and output"), stepRows(run, link, shown))));
}

function promptPane(at) {
  const lines = new Drawing(true, NO_SEARCH).lines(at, { bare: true });
  return h("div", { class: "prompt" }, pane("the prompt that it ran under", lines));
}

function payloads(run, view, wanted, search) {
  const whole = (index) => commandFor(run, index === null ? "--json" : `--step ${index}`);
  if (!view.length) {
    const count = run.details.stepCount ?? 0;
    return h("p", { class: "payloads left-out", role: "alert" }, wanted < count
      ? [`The payloads of step ${wanted} are not in this page. To print them: `, whole(wanted)]
      : `This run has no step ${wanted}.`);
  }
  const titleOf = (index, verb) => (index === null
    ? { received: "the run's input", sent: "the run's output", raised: "the run raised" }[verb]
    : `${run.details.steps.find((step) => step.index === index).agent} (step ${index}) ${verb}`);
  const cut = new Set(view.filter(([, , at]) => wasCut[at]).map(([index]) => index));
  return [
    h("div", { class: "payloads" }, view.map(([index, verb, at, ...marks]) => payloadPane(titleOf(index, verb), at, marks, search))),
    cut.size && h("p", { class: "left-out" }, "Part of this is not in the page. To print it whole: ", [...cut].map(whole)),
  ];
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
    const own = values[content][0] === "message" && values[role] === "assistant" && values[content].length === 3;
    const turn = drawing.turn(own ? values[content][2] : at, {
      link: link(index, "turn", ""), marked: found.some((each) => each.standing === "cause"),
      aside: found.map((each) => h("p", { class: "remark" }, pill(each.standing), ` ${each.reason}`)),
    });
    turn.classList.toggle("warned", found.length > 0);
    if (own) turn.querySelector("b").textContent = previewOf(speaker, 80);
    turn.querySelector(".speaker").append(span("muted", ` · step ${index}`));
    return [leftOut && h("p", { class: "folded muted" }, `… ${counted(leftOut, "step")}, not in this page`), turn];
  });
  const isCut = steps.length < stepCount || chat.some(([, at]) => wasCut[at]);
  return [h("div", { class: "payloads conversation" }, pane("the conversation", turns)),
    isCut && h("p", { class: "left-out" }, "Part of this is not in the page. To print it whole: ", commandFor(run, "--json"))];
}

function finding({ standing, step, place, source, reason, basis, rule, evidence = [], note, advice }, link, hasChat) {
  const quotations = evidence.filter(([, words]) => words !== rule).map(([index, words]) =>
    span("reason quotation", `“${words}”`, span("muted", " · ",
      h("a", link(index ?? (hasChat ? "chat" : "run"), "quotation", "where"), index === null ? "the run" : `step ${index}`))));
  return h("p", { class: `finding ${TONES[standing] ?? "none"}` },
    span("label", basis === "suspected" ? "likely cause" : standing), " ", h("b", {}, place),
    step !== null && [" ", h("a", link(step, standing, "where"), `step ${step}`)], span("muted", ` · ${BASES[basis]}`),
    source && [" ", h("code", { class: "source" }, source)],
    span("reason", reason), quotations, rule && span("reason", `Rule: “${rule}”`),
    [note, advice].map((said) => said && span("reason muted", said)));
}

function trail(path, steps, link) {
  const stops = path.map((each) => steps.find((step) => step.index === each) ?? each);
  const cause = stops.findIndex((step) => step.standing === "cause");
  const isGap = (at) => typeof path[at] === "object";
  const isBreak = (at) => path[at]?.leftOut === 0;
  return h("ol", { class: "trail", "aria-label": "The path through the cause" },
    h("li", {}, h("a", link("run", "trail", cause < 0 ? "bad" : ""), "input")),
    stops.map((step, at) => h("li", { class: isBreak(at) || isBreak(at - 1) ? "apart" : at > cause ? "reached" : null },
      isGap(at)
        ? span("gap muted", step.leftOut ? `… ${counted(step.leftOut, "step")}` : "no handoff")
        : h("a", link(step.index, "trail", TONES[step.standing] === "good" ? "" : TONES[step.standing] ?? ""), step.agent))));
}

function stepRows(run, link, shown) {
  const { steps = [], findings = [] } = run.details;
  const warned = new Set(findings.filter((each) => each.standing === "warning").map((each) => each.step));
  const rowOf = (step) => [
    step.leftOut && h("li", { class: "muted folded" }, `… ${counted(step.leftOut, "step")}, not in this page. For the last: `,
      commandFor(run, `--step ${step.index - 1}`)),
    h("li", {}, h("a", { ...link(step.index, "step", "step"), "--depth": Math.min(step.depth ?? 0, 10) },
      span("index", `${step.index}`),
      span("what", h("b", {}, step.agent), span("muted", ` ${step.facts ?? ""}`),
        step.view && span("reason preview muted", previewOf(step.view[1][2])), step.remark && span("reason", step.remark)),
      warned.has(step.index) && pill("warning"), step.standing && pill(step.standing))),
  ];
  const from = (start, end) => [steps.slice(start, end).map(rowOf), end < steps.length &&
    h("li", { class: "folded" }, opener(`… ${counted(steps.length - end, "more step")}`, () => from(end, end + STEPS_AT_ONCE)))];
  return from(0, Math.max(STEPS_AT_ONCE, steps.findLastIndex((step) => shown.includes(step.index)) + 10));
}
