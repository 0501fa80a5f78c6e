// The pipeline, drawn where the layout put it.

function pipelineSection() {
  const legend = [
    ["good", "none failed"],
    ["fair", "failed, but was no cause"],
    ["bad", "caused a failed run"],
    ["none", "unchecked"],
    ["control", "calls or routes to"],
  ];
  return h("section", { class: "card", id: "pipeline" },
    h("header", {}, h("h2", {}, "Pipeline"),
      h("ul", { class: "legend" }, legend.map(([style, text]) => h("li", { class: style }, text)))),
    h("div", { class: "canvas", onkeydown: moveInGraph, onfocusin: ({ target }) => makeTabStop(target) }),
    !report.pipeline.isWhole && h("p", { class: "foot" },
      "Only the agents and handoffs that fail or run most are drawn. The tables have more."));
}

function drawPipeline(layout) {
  const { nodes, links } = report.pipeline;
  const [width, height] = layout.size;
  const drawn = [
    ...nodes.map((node, at) => [layout.centres[at], drawNode(node, layout.centres[at])]),
    ...links.map((link, at) => [layout.routes[at][1], drawLink(link, ...layout.routes[at])]),
  ];
  // The arrow keys follow the flow.
  const axis = layout === report.pipeline.across ? 0 : 1;
  drawn.sort(([one], [other]) => one[axis] - other[axis] || one[1 - axis] - other[1 - axis]);
  const picture = svg("svg",
    { viewBox: `0 0 ${width} ${height}`, "--width": `${width}px`, role: "group",
      "aria-label": "Agents and the handoffs between them. The arrow keys go through them." },
    svg("defs", {}, ["good", "fair", "bad", "none"].map(arrowhead)),
    links.map((link, at) => drawLine(link, layout.routes[at][0])),
    drawn.map(([, element]) => element));
  document.querySelector(".canvas").replaceChildren(picture);
  makeTabStop(graphLinks()[0]);
}

const graphLinks = () => [...document.querySelectorAll(".canvas a:is(.node, .edge)")];

// The graph is one stop of the Tab key, however large it is.
function makeTabStop(link) {
  const links = graphLinks();
  if (links.includes(link)) links.forEach((each) => each.setAttribute("tabindex", each === link ? 0 : -1));
}

function moveInGraph(event) {
  const by = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
  if (!by || event.altKey || event.metaKey) return;
  event.preventDefault();
  const links = graphLinks();
  links[links.indexOf(event.target) + by]?.focus();
}

function arrowhead(style) {
  return svg("marker",
    { id: `arrow-${style}`, class: style, viewBox: "0 0 10 10", refX: 9, refY: 5, orient: "auto",
      markerWidth: 9, markerHeight: 9, markerUnits: "userSpaceOnUse" },
    svg("path", { d: "M0 0.5 L10 5 L0 9.5 Z" }));
}

function drawLine(link, path) {
  const figure = report.figures[link.figure];
  const style = figure ? gradeOf(figure).style : "none";
  const line = svg("path",
    { d: path, class: `line ${style}${figure ? "" : " control"}`, "marker-end": `url(#arrow-${style})` });
  if (!figure) return line;
  // A wider target for the pointer. The keyboard and screen readers use the label.
  return svg("a", { ...linkTo(figure), tabindex: -1, "aria-hidden": "true", class: "wire" },
    svg("path", { d: path, class: "reach" }), line);
}

function drawLink(link, _path, [x, y]) {
  const figure = report.figures[link.figure];
  if (!figure) return null;
  const { style, text } = gradeOf(figure);
  const said = `Handoff ${figure.title}: ${text}`;
  return svg("a", { ...linkTo(figure), class: `edge ${style}`, "aria-label": said },
    svg("title", {}, `${said}, ${counted(figure.handoffs, "handoff")}`),
    box(x, y, link.size, link.size[1] / 2),
    style !== "none" && svg("text", { x, y: y + 4 }, text));
}

function drawNode(node, [x, y]) {
  const figure = report.figures[node.figure];
  if (!figure) {
    return svg("g", { class: "node none bare" },
      box(x, y, node.size, 14), svg("text", { x, y: y + 4 }, node.label));
  }
  const { style, text } = gradeOf(figure);
  const said = `Agent ${figure.title}: ${text}`;
  return svg("a", { ...linkTo(figure), class: `node ${style}`, "aria-label": said },
    svg("title", {}, `${said}, ${counted(figure.steps, "step")}`),
    box(x, y, node.size, 10),
    svg("text", { x, y: y - 4, class: "name" }, node.label),
    svg("text", { x, y: y + 15, class: "rate" }, text));
}

function box(x, y, [width, height], rx) {
  return svg("rect", { x: x - width / 2, y: y - height / 2, width, height, rx });
}
