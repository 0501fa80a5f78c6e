// The list of runs, and the search in it.

const RUNS_AT_ONCE = 50;
const isFailed = (run) => run.status === "attributed" || run.status === "unexplained";
const current = runs.filter((run) => !run.isBaseline);

const runFilters = [
  ["All", (run) => !run.isBaseline],
  ["Failed", (run) => !run.isBaseline && isFailed(run)],
  ["With warnings", (run) => !run.isBaseline && run.warning],
  ...Object.keys(report.statuses).map((status) => [`Status ${status}`, (run) => !run.isBaseline && run.status === status]),
  ...[...new Set(figuresOf("cause").map((cause) => cause.title))].map((place) =>
    [`Caused by ${place}`, (run) => !run.isBaseline && run.place === place]),
  ["The baseline", (run) => run.isBaseline],
].map(([label, test]) => ({ label, runs: runs.filter(test) })).filter((each, at) => !at || each.runs.length);

const runList = {
  search: h("input", { type: "search", placeholder: "An id, or any words in a run",
    "aria-label": "Search the runs", oninput: () => listRuns(), onkeydown: openFirstRun }),
  filter: h("select", { "aria-label": "Which runs", onchange: () => listRuns() },
    runFilters.map((each) => h("option", {}, `${each.label} (${number(each.runs.length)})`))),
  count: h("span", { class: "muted", role: "status" }),
  rows: h("div", { class: "rows" }),
  found: [],
};

function runsSection() {
  const failed = figuresOf("overall")[0].score.failed;
  const held = current.filter((run) => run.details);
  listRuns();
  return h("section", { class: "card", id: "run-list" },
    h("header", {}, h("h2", {}, "Runs"), runList.count),
    h("div", { class: "search" }, runList.search, runList.filter),
    runList.rows,
    held.length < report.runs && h("p", { class: "foot" },
      `Of ${counted(report.runs, "run")}, this page lists ${number(current.length)} and holds ${number(held.length)}`,
      failed && `, with ${number(held.filter(isFailed).length)} of the ${number(failed)} that failed`,
      ". To list them all: ", command(report.paths)));
}

function wordsOf(run) {
  const { symptom, findings = [], asides = [], steps = [] } = run.details ?? {};
  return [run.id, run.name, run.status, run.facts, run.place, run.reason, run.warning, run.asked, symptom, asides,
    findings.map(({ place, reason, category }) => [place, reason, category]),
    steps.map(({ agent, facts, remark }) => [agent, facts, remark]),
  ].flat(2).join("\n").toLowerCase();
}

function payloadsOf({ details }) {
  if (!details) return [];
  const sides = [details.ends, details.opening, ...(details.steps ?? []).map((step) => step.view ?? [])].flat();
  return [...sides.map(([, , at]) => at), ...(details.chat ?? []).map(([, at]) => at)];
}

function matching(among, query) {
  const words = [...query.toLowerCase().matchAll(/"([^"]+)"|[^\s"]+/g)].map(([word, phrase]) => phrase ?? word);
  for (const word of words) {
    const holds = holding(word);
    among = among.filter((run) =>
      (run.words ??= wordsOf(run)).includes(word) || (run.payloads ??= payloadsOf(run)).some((at) => holds[at]));
  }
  const rank = (run) => (run.id === query ? 0 : query && run.id.includes(query) ? 1 : isFailed(run) ? 2 : 3);
  return among.toSorted((one, other) => rank(one) - rank(other));
}

function listRuns() {
  const query = runList.search.value.trim();
  const among = runFilters[runList.filter.selectedIndex].runs;
  runList.found = matching(among, query);
  runList.count.textContent = query
    ? `${number(runList.found.length)} of ${number(among.length)} match` : "failed ones first, then the latest";
  const mayBeLeftOut = query && current.length < report.runs;
  runList.rows.replaceChildren(...(runList.found.length ? rowsFrom(0, ROWS_AT_FIRST) : [h("p", { class: "foot" },
    "No run in this page matches.", mayBeLeftOut && [" If that is an id: ", commandFor({ id: query })])]));
}

function rowsFrom(start, count) {
  const rest = runList.found.length - start - count;
  const more = ({ currentTarget }) => {
    const rows = rowsFrom(start + count, RUNS_AT_ONCE);
    currentTarget.replaceWith(...rows);
    rows[0].focus();
  };
  return [...runList.found.slice(start, start + count).map(runRow),
    rest > 0 && button(`Show more of the other ${number(rest)}`, more, { class: "foot" })].filter(Boolean);
}

function runRow(run) {
  return h("a", { href: address(undefined, run), class: "row", "data-run": keyOf(run) },
    span("what", h("code", { title: visible(run.id) }, shortId(run, 10)), " ", h("b", {}, run.name),
      span("muted", ` ${run.facts[0] ?? ""}`), !run.details && span("tag", "not in this page"),
      run.asked && span("reason preview muted", run.asked),
      run.reason && span("reason preview", run.place && `${run.place}: `, run.reason),
      run.warning && span("reason preview toned fair", `Warning: ${run.warning}`)),
    h("span", {}, pill(run.status)));
}

function openFirstRun(event) {
  if (event.key === "Enter") runList.rows.querySelector("a")?.click();
}

function findRun() {
  runList.search.scrollIntoView({ block: "center" });
  runList.search.focus({ preventScroll: true });
}

// The button that chooses a filter, if the page has any runs for it.
function listButton(label) {
  const at = runFilters.findIndex((each) => each.label === label);
  return at > 0 && button("List them", () => {
    runList.filter.selectedIndex = at;
    runList.search.value = "";
    listRuns();
    leaveInspectorFor(runList.search);
  });
}
