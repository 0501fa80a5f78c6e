// Puts the page together. The address holds the selection, so Back works and a link can be shared.

const wide = matchMedia("(min-width: 1060px)");
const upright = matchMedia("(max-width: 700px)");
const inspector = h("aside", { class: "card", id: "inspector", "aria-label": "Details" });
const overview = [
  masthead(),
  pipelineSection(),
  h("div", { id: "figures" }, causesSection(), driftSection(), guardsSection(), runsSection(), scoresSections()),
];
let origin = null; // The link that the reader came to the inspector by.

const covers = () => !wide.matches || inspector.classList.contains("large");

function selection() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const id = asked.get("run") ?? asked.get("baseline");
  const isChosen = [...asked.keys()].some((name) => !["all", "q", "show", "prompts"].includes(name));
  const figure = isChosen
    ? report.figures.find((each) => each.key === asked.get("figure"))
    : figuresOf("cause")[0] ?? overall;
  const cited = figure?.groups.flatMap(runsIn) ?? [];
  const run = id === null ? cited.find((each) => each.details) ?? cited[0] : runNamed(id, !asked.has("run"));
  const step = asked.get("step") ?? undefined;
  const notice = !figure && (asked.has("figure") || !run) &&
    "This link is to a figure that is not in this report, which may have been built again since.";
  return { isChosen, figure, run, step: /^\d+$/.test(step) ? +step : step, notice };
}

function go(hash) {
  const target = withSearch(hash);
  history[target === location.hash ? "replaceState" : "pushState"](null, "", target);
  render();
}

function coverTheOverview(isChosen) {
  inspector.classList.toggle("open", isChosen);
  if (!isChosen) inspector.classList.remove("large");
  if (!inspector.classList.contains("large")) document.body.style.minHeight = "";
  overview.forEach((part) => { part.inert = isChosen && covers(); });
  document.documentElement.classList.toggle("covered", isChosen && covers());
}

function render() {
  leavePlace();
  const comeBack = enterPlace();
  searchAsTheAddressSays();
  const chosen = selection();
  const { isChosen, figure, run } = chosen;
  coverTheOverview(isChosen);
  markSelected(figure, run);
  markRoute(figure?.type === "path" ? run?.details : null);
  if (comeBack) comeBack();
  else inspect(chosen);
  inspector.dataset.figure = figure?.number;
  if (!isChosen) origin?.focus({ preventScroll: Boolean(comeBack) });
}

// Draws the inspector anew, and scrolls to what matters in it.
function inspect(chosen) {
  const { isChosen, figure, step } = chosen;
  const isWithin = inspector.dataset.figure === `${figure?.number}`;
  const key = document.activeElement?.dataset?.key;
  const [scrolled, stepsScrolled] = [inspector, inspector.querySelector("nav")].map((each) => each?.scrollTop ?? 0);
  inspector.replaceChildren(...inspection(chosen));
  inspector.querySelectorAll("figure").forEach(scrollToTheMatter);
  if (!isChosen) return;
  const again = isWithin && key && inspector.querySelector(`[data-key="${key}"]`);
  (again || inspector.querySelector("h2")).focus({ preventScroll: true });
  inspector.scrollTop = again ? scrolled : 0;
  revealTheStep(stepsScrolled);
  if (step !== undefined || !covers()) revealThePayloads();
  revealWhatWasSought(step !== undefined);
}

// With a figure chosen in the graph, the inspector may lie below the window's edge.
function revealThePayloads() {
  const target = inspector.querySelector(".payloads, [role=alert]");
  if (!target) return;
  const { top, bottom } = target.getBoundingClientRect();
  const isUnderTheHeader = top < inspector.firstChild.getBoundingClientRect().bottom;
  const isBelowTheEdge = Math.min(top + 200, bottom) > innerHeight;
  if (isUnderTheHeader || isBelowTheEdge) target.scrollIntoView({ block: covers() ? "start" : "nearest" });
}

// What the reader came for may still lie in the part of a pane that is below that edge.
function revealWhatWasSought(isAtAStep) {
  const panes = [...inspector.querySelectorAll(".payloads figure")];
  const broken = panes.map((each) => each.querySelector("mark.line")).findLast(Boolean);
  const quoted = isAtAStep && inspector.querySelector(".payloads .quoted");
  const sought = inspector.querySelector(".payloads .hit") || quoted || (covers() && broken);
  if (sought) sought.scrollIntoView({ block: "nearest" });
}

function revealTheStep(scrolled) {
  const steps = inspector.querySelector(".large nav");
  if (!steps || !wide.matches) return;
  steps.scrollTop = scrolled;
  const [row, frame] = [steps.querySelector(".shown") ?? steps, steps].map((each) => each.getBoundingClientRect());
  if (row.top < frame.top || row.bottom > frame.bottom) steps.scrollTop += row.top - frame.top - frame.height / 3;
}

function enlarge(isLarge) {
  const { isChosen, figure, run } = selection();
  if (!isChosen) history.pushState(placeId, "", withSearch(address(figure, run)));
  const panes = inspector.querySelector(".payloads");
  const below = panes && topOf(panes) - topOf(inspector);
  // The page keeps its height, and so its place, while the inspector is out of it.
  document.body.style.minHeight = `${document.body.offsetHeight}px`;
  keepingThePlace(() => {
    inspector.classList.toggle("large", isLarge);
    coverTheOverview(true);
  });
  if (panes && inspector.scrollTop) inspector.scrollTop += topOf(panes) - topOf(inspector) - below;
  revealTheStep(0);
  inspector.querySelector("h2").focus({ preventScroll: true });
}

function markSelected(figure, run) {
  const isAtTheCause = (each) => {
    if (figure?.type !== "cause") return false;
    if (!figure.consumer) return each.type === "node" && each.agent === figure.agent;
    return each.type === "edge" && each.producer === figure.agent && each.consumer === figure.consumer;
  };
  for (const element of document.querySelectorAll(":is(#pipeline, #figures) [data-figure]")) {
    const each = report.figures[element.dataset.figure];
    element.classList.toggle("selected", each === figure || (isAtTheCause(each) && element instanceof SVGElement));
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
  if (!wide.matches) go("#");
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
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (!inspector.contains(link)) origin = link;
  go(link.getAttribute("href"));
});
document.addEventListener("keydown", onKey);
addEventListener("popstate", render);
upright.addEventListener("change", redraw);
wide.addEventListener("change", render);
redraw();
if (withSearch("#") !== "#" && !selection().isChosen) document.getElementById("run-list").scrollIntoView();
