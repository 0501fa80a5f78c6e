// Puts the page together. The address holds the selection, so Back works and a link can be shared.

const wide = matchMedia("(min-width: 1060px)");
const upright = matchMedia("(max-width: 700px)");
const inspector = h("aside", { class: "card", id: "inspector", "aria-label": "Details" });
const overview = [
  masthead(),
  pipelineSection(),
  h("div", { id: "figures" }, causesSection(), driftSection(), scoresSections()),
];
let origin = null; // The link that the reader came to the inspector by.

function selection() {
  const [figurePart, runPart, stepPart] = location.hash.slice(1).split("/");
  const chosen = /^\d+$/.test(figurePart) ? report.figures[figurePart] : undefined;
  const figure = chosen ?? figuresOf("cause")[0] ?? figuresOf("overall")[0];
  const cited = figure.groups.flatMap((group) => group.runs);
  const run = cited.find((each) => `${each}` === runPart) ?? cited.find((each) => runs[each]) ?? cited[0];
  return { isChosen: Boolean(chosen), figure, run, step: /^\d+$/.test(stepPart) ? +stepPart : stepPart };
}

function render() {
  const { isChosen, figure, run, step } = selection();
  const isWithin = inspector.dataset.figure === `${figure.number}`;
  const key = document.activeElement?.dataset?.key;
  inspector.replaceChildren(...inspection(figure, run, step));
  inspector.dataset.figure = figure.number;
  inspector.classList.toggle("open", isChosen);
  overview.forEach((part) => { part.inert = isChosen && !wide.matches; });
  markSelected(figure);
  markRoute(figure.type === "path" ? runs[run] : null);
  for (const mark of inspector.querySelectorAll(".json")) {
    mark.scrollTop = (mark.querySelector("mark")?.offsetTop ?? 0) - mark.clientHeight / 3;
  }
  if (!isChosen) {
    origin?.focus();
    return;
  }
  const again = isWithin && key && inspector.querySelector(`[data-key="${key}"]`);
  (again || inspector.querySelector("h2")).focus({ preventScroll: true });
  if (!again) inspector.scrollTop = 0;
  // With a figure chosen in the graph, the inspector may lie below the window's edge.
  const target = step === undefined && !wide.matches ? null : inspector.querySelector(".payloads");
  const { top, bottom } = target?.getBoundingClientRect() ?? {};
  if (top < inspector.getBoundingClientRect().top || Math.min(top + 200, bottom) > innerHeight) {
    target.scrollIntoView({ block: "nearest" });
  }
}

function markSelected(figure) {
  const sameEnds = (each) => figure.type === "cause" && (figure.consumer
    ? each.type === "edge" && each.producer === figure.agent && each.consumer === figure.consumer
    : each.type === "node" && each.agent === figure.agent);
  for (const element of document.querySelectorAll(":is(#pipeline, #figures) [data-figure]")) {
    const each = report.figures[element.dataset.figure];
    element.classList.toggle("selected", each === figure || (sameEnds(each) && element instanceof SVGElement));
  }
}

function markRoute(run) {
  const isOff = (name) => run && name !== null && !run.steps.some((step) => step.agent === name);
  for (const element of document.querySelectorAll("#pipeline [data-figure]")) {
    const { type, agent, producer, consumer } = report.figures[element.dataset.figure];
    element.classList.toggle("off", (type === "node" ? [agent] : [producer, consumer]).some(isOff));
  }
}

function closeInspector() {
  if (wide.matches) origin?.focus();
  else location.hash = "all";
}

function redraw() {
  drawPipeline(report.pipeline[upright.matches ? "downwards" : "across"]);
  render();
  // A graph that is larger than its frame opens on what is selected, or else on the input.
  const canvas = document.querySelector(".canvas");
  const frame = canvas.getBoundingClientRect();
  const centre = (canvas.querySelector(".selected") ?? canvas.querySelector(".bare")).getBoundingClientRect();
  canvas.scrollBy(centre.x - frame.x - frame.width / 2, centre.y - frame.y - frame.height / 2);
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
document.addEventListener("keydown", (event) => event.key === "Escape" && closeInspector());
addEventListener("hashchange", render);
upright.addEventListener("change", redraw);
wide.addEventListener("change", render);
redraw();
