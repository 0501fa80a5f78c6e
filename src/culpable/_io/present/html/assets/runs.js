// The list of runs, and the search in it.

const RUNS_AT_ONCE = 50;

function labelOf({ title, rule, field, category }) {
  const what = rule ? `“${rule.slice(0, 60)}”` : field || category;
  return what ? `Caused by ${title}: ${what}` : `Caused by ${title}`;
}

// The choices of the menu. The address holds a `key`.
const runFilters = [
  ["", "All", current],
  ["failed", "Failed", current.filter(isFailed)],
  ["warnings", "With warnings", current.filter((run) => run.warning)],
  ...Object.keys(report.statuses).map((status) => [status, `Status ${status}`, current.filter((run) => run.status === status)]),
  ...figuresOf("cause").filter((cause) => cause.kind !== "unexplained").map((cause) =>
    [cause.fingerprint, labelOf(cause), current.filter((run) => run.fingerprint === cause.fingerprint)]),
  ["baseline", "The baseline", runs.filter((run) => run.isBaseline)],
].map(([key, label, among]) => ({ key, label, among })).filter(({ key, among }) => !key || among.length);

const runList = {
  query: h("input", { type: "search", placeholder: "An id, or any words in a run",
    "aria-label": "Search the runs", oninput: searchAgain, onkeydown: openFirstRun }),
  filter: h("select", { "aria-label": "Which runs", onchange: searchAgain },
    runFilters.map(({ key, label, among }) => h("option", { value: key }, `${label} (${number(among.length)})`))),
  inPrompts: h("input", { type: "checkbox", onchange: searchAgain }),
  count: h("span", { class: "muted", role: "status" }),
  elsewhere: h("p", { class: "search muted" }),
  rows: h("div", { class: "rows" }),
  search: NO_SEARCH,
  found: [],
};

// An address, with the search and the filter as they now stand.
function withSearch(hash) {
  const parts = new URLSearchParams(hash.slice(1));
  const asked = { q: runList.query.value, show: runList.filter.value, prompts: runList.inPrompts.checked && "1" };
  for (const [name, value] of Object.entries(asked)) {
    if (value) parts.set(name, value);
    else parts.delete(name);
  }
  return `#${parts}`;
}

function searchAsTheAddressSays() {
  const before = withSearch("#");
  const parts = new URLSearchParams(location.hash.slice(1));
  runList.query.value = parts.get("q") ?? "";
  runList.filter.selectedIndex = Math.max(runFilters.findIndex(({ key }) => key === parts.get("show")), 0);
  runList.inPrompts.checked = parts.has("prompts");
  if (withSearch("#") !== before) listRuns();
}

function searchAgain() {
  listRuns();
  history.replaceState(history.state, "", withSearch(location.hash));
}

function runsSection() {
  const { failed } = overall.score;
  const held = current.filter((run) => run.details);
  listRuns();
  return h("section", { class: "card", id: "run-list" },
    h("header", {}, h("h2", {}, "Runs"), runList.count),
    h("div", { class: "search" }, runList.query, runList.filter,
      h("label", {}, runList.inPrompts, " System prompts too")),
    runList.elsewhere,
    runList.rows,
    held.length < report.runs && h("p", { class: "foot" },
      `Of ${counted(report.runs, "run")}, this page lists ${number(current.length)} and holds ${number(held.length)}`,
      failed && `, with ${number(held.filter(isFailed).length)} of the ${number(failed)} that failed`,
      ". To list them all: ", command(report.paths)));
}

function listRuns() {
  const query = runList.query.value.trim();
  const { among } = runFilters[runList.filter.selectedIndex];
  const search = new Search(query, runList.inPrompts.checked);
  const rank = (run) => [run.id === query, query && run.id.includes(query), isFailed(run), true].findIndex(Boolean);
  runList.search = search;
  runList.found = among.filter((run) => search.matches(run)).sort((one, other) => rank(one) - rank(other));
  runList.count.textContent = query
    ? `${number(runList.found.length)} of ${number(among.length)} match` : "failed ones first, then the latest";
  runList.elsewhere.replaceChildren(...(query ? matchesElsewhere(query, among) : []));
  if (runList.found.length || runList.elsewhere.children.length) {
    runList.rows.replaceChildren(...rowsFrom(0, ROWS_AT_FIRST));
    return;
  }
  const mayBeLeftOut = query && current.length < report.runs;
  runList.rows.replaceChildren(h("p", { class: "foot" },
    "No run in this page matches.", mayBeLeftOut && [" If that is an id: ", commandFor({ id: query })]));
}

// Buttons that lead to the matches which the filter hides, or which only a system prompt has.
function matchesElsewhere(query, among) {
  const shown = new Set(among);
  const outside = runs.filter((run) => !shown.has(run) && runList.search.matches(run));
  const todays = outside.filter((run) => !run.isBaseline).length;
  const wider = new Search(query, true);
  const inPrompts = among.filter((run) => wider.matches(run)).length - runList.found.length;
  const matches = (count) => `${number(count)} ${count > 1 ? "matches" : "match"}`;
  const offer = (count, where, widen) => count > 0 && button(`${matches(count)} ${where}`, () => {
    widen();
    searchAgain();
    runList.query.focus();
  });
  return [
    offer(todays, "outside this filter", () => { runList.filter.value = ""; }),
    offer(outside.length - todays, "outside this filter, in the baseline", () => { runList.filter.value = "baseline"; }),
    offer(inPrompts, "only in a system prompt", () => { runList.inPrompts.checked = true; }),
  ].filter(Boolean);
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

const addressInList = (run) => address(undefined, run, runList.search.firstHit(run)?.step);

function runRow(run) {
  const { search } = runList;
  const marked = (text) => withMarks(text, search.hitsIn(text));
  const hit = search.firstHit(run);
  return h("a", { href: addressInList(run), class: "row", "data-run": keyOf(run) },
    span("what", h("code", { title: visible(run.id) }, shortId(run, 10)), " ", h("b", {}, run.name),
      span("muted", ` ${run.facts[0] ?? ""}`), !run.details && span("tag", "not in this page"),
      run.asked && span("reason preview muted", marked(run.asked)),
      run.reason && span("reason preview", run.place && `${run.place}: `, marked(run.reason)),
      run.warning && span("reason preview toned fair", "Warning: ", marked(run.warning)),
      hit && span("reason preview excerpt", marked(hit.excerpt))),
    h("span", {}, pill(run.status)));
}

function openFirstRun(event) {
  if (event.key === "Enter") runList.rows.querySelector("a")?.click();
}

function findRun() {
  runList.query.scrollIntoView({ block: "center" });
  runList.query.focus({ preventScroll: true });
}

// The button that chooses a filter, if the page has any runs for it.
function listButton(key) {
  return runFilters.some((each) => each.key === key) && button("List them", () => {
    history.pushState(history.state, "", location.hash || "#");
    runList.filter.value = key;
    runList.query.value = "";
    searchAgain();
    leaveInspectorFor(runList.query);
  });
}
