// Puts the page together. The address holds the selection, so Back works and a link can be shared.

const wide = matchMedia("(min-width: 1060px)");
const upright = matchMedia("(max-width: 700px)");
const inspector = h("aside", { class: "card", id: "inspector", "aria-label": "Details" });
const overview = [
  masthead(),
  pipelineSection(),
  h("div", { id: "figures" }, causesSection(), driftSection(), runsSection(), scoresSections()),
];
let origin = null; // The link that the reader came to the inspector by.

const covers = () => !wide.matches || inspector.classList.contains("large");

function selection() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const id = asked.get("run") ?? asked.get("baseline");
  const isChosen = !["", "#all"].includes(location.hash);
  const figure = isChosen
    ? report.figures.find((each) => each.key === asked.get("figure"))
    : figuresOf("cause")[0] ?? figuresOf("overall")[0];
  const cited = figure?.groups.flatMap(runsIn) ?? [];
  const run = id === null ? cited.find((each) => each.details) ?? cited[0] : runOf(id, !asked.has("run"));
  const step = asked.get("step") ?? undefined;
  const notice = !figure && (asked.has("figure") || !run) &&
    "This link is to a figure that is not in this report, which may have been built again since.";
  return { isChosen, figure, run, step: /^\d+$/.test(step) ? +step : step, notice };
}

function render() {
  const chosen = selection();
  const { isChosen, figure, run, step } = chosen;
  const isWithin = inspector.dataset.figure === `${figure?.number}`;
  const key = document.activeElement?.dataset?.key;
  const [scrolled, stepsScrolled] = [inspector, inspector.querySelector("nav")].map((each) => each?.scrollTop ?? 0);
  inspector.replaceChildren(...inspection(chosen));
  inspector.dataset.figure = figure?.number;
  inspector.classList.toggle("open", isChosen);
  if (!isChosen) inspector.classList.remove("large");
  overview.forEach((part) => { part.inert = isChosen && covers(); });
  document.documentElement.classList.toggle("covered", isChosen && covers());
  markSelected(figure, run);
  markRoute(figure?.type === "path" ? run?.details : null);
  inspector.querySelectorAll("figure").forEach(scrollToTheMatter);
  if (!isChosen) {
    origin?.focus();
    return;
  }
  const again = isWithin && key && inspector.querySelector(`[data-key="${key}"]`);
  (again || inspector.querySelector("h2")).focus({ preventScroll: true });
  inspector.scrollTop = again ? scrolled : 0;
  const steps = inspector.querySelector(".large nav");
  if (steps && wide.matches) {
    steps.scrollTop = stepsScrolled;
    const [row, frame] = [steps.querySelector(".shown") ?? steps, steps].map((each) => each.getBoundingClientRect());
    if (row.top < frame.top || row.bottom > frame.bottom) steps.scrollTop += row.top - frame.top - frame.height / 3;
  }
  // With a figure chosen in the graph, the inspector may lie below the window's edge.
  const target = step === undefined && covers() ? null : inspector.querySelector(".payloads, [role=alert]");
  const { top, bottom } = target?.getBoundingClientRect() ?? {};
  if (top < inspector.firstChild.getBoundingClientRect().bottom || Math.min(top + 200, bottom) > innerHeight) {
    target.scrollIntoView({ block: covers() ? "start" : "nearest" });
  }
}

function enlarge(isLarge) {
  const { isChosen, figure, run } = selection();
  inspector.classList.toggle("large", isLarge);
  if (!isChosen) history.pushState(null, "", address(figure, run));
  render();
}

function markSelected(figure, run) {
  const sameEnds = (each) => figure?.type === "cause" && (figure.consumer
    ? each.type === "edge" && each.producer === figure.agent && each.consumer === figure.consumer
    : each.type === "node" && each.agent === figure.agent);
  for (const element of document.querySelectorAll(":is(#pipeline, #figures) [data-figure]")) {
    const each = report.figures[element.dataset.figure];
    element.classList.toggle("selected", each === figure || (sameEnds(each) && element instanceof SVGElement));
  }
  for (const row of runList.rows.children) {
    row.classList.toggle("selected", Boolean(!figure && run) && row.dataset.run === keyOf(run));
  }
}

function markRoute(run) {
  const isOff = (name) => run && name !== null && !run.steps?.some((step) => step.agent === name);
  for (const element of document.querySelectorAll("#pipeline [data-figure]")) {
    const { type, agent, producer, consumer } = report.figures[element.dataset.figure];
    element.classList.toggle("off", (type === "node" ? [agent] : [producer, consumer]).some(isOff));
  }
}

function closeInspector() {
  if (!wide.matches) location.hash = "all";
  else if (covers()) enlarge(false);
  else origin?.focus();
}

function leaveInspectorFor(element) {
  origin = element;
  if (wide.matches && covers()) enlarge(false);
  closeInspector();
  element.focus();
}

function redraw() {
  drawPipeline(report.pipeline[upright.matches ? "downwards" : "across"]);
  render();
  // A graph that is larger than its frame opens on what is selected, or else on its first agent.
  const canvas = document.querySelector(".canvas");
  const frame = canvas.getBoundingClientRect();
  const first = [":is(.node, .edge).selected", "a.node", ".node"].map((each) => canvas.querySelector(each)).find(Boolean);
  const { x, y, width, height } = first.getBoundingClientRect();
  canvas.scrollBy(x + width / 2 - frame.x - frame.width / 2, y + height / 2 - frame.y - frame.height / 2);
}

function onKey(event) {
  if (event.altKey || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  const way = { ArrowLeft: "Previous", ArrowRight: "Next" }[event.key];
  if (event.key === "Escape") closeInspector();
  else if (way && inspector.contains(event.target)) inspector.querySelector(`[data-key="${way}-step"]`)?.click();
  else if (event.key === "/" && !overview[0].inert) {
    event.preventDefault();
    findRun();
  }
}

document.getElementById("no-script").remove();
document.body.append(h("main", {}, overview, inspector));
document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || inspector.contains(link)) return;
  origin = link;
  if (link.getAttribute("href") === location.hash) {
    event.preventDefault();
    render();
  }
});
document.addEventListener("keydown", onKey);
addEventListener("hashchange", render);
upright.addEventListener("change", redraw);
wide.addEventListener("change", render);
redraw();
