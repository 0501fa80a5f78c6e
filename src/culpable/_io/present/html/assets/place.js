// The reader's place in the inspector, which Back, Enlarge and "Open all" keep.

const MOST_PLACES = 30;
const places = new Map(); // By the id that an entry of the history has as its state.
let placeId = null;

const topOf = (element) => element.getBoundingClientRect().top;

// Notes which line is at the top of a pane, and returns a function that scrolls it there again.
// An offset in pixels would not do, since lines wrap anew in a pane of another width.
function anchorIn(frame) {
  const top = topOf(frame);
  const line = [...frame.querySelectorAll(".line, .speaker")].find((each) => each.getBoundingClientRect().bottom > top);
  if (!line || !frame.scrollTop) return () => { frame.scrollTop = 0; };
  const { scrollTop } = frame;
  const above = top - topOf(line);
  const height = line.offsetHeight;
  return () => {
    if (line.isConnected) frame.scrollTop += topOf(line) - topOf(frame) + Math.min(above, above * line.offsetHeight / height);
    else frame.scrollTop = scrollTop;
  };
}

const anchorsInPanes = () => [...inspector.querySelectorAll(".json")].map(anchorIn);

function keepingThePlace(change) {
  const anchors = anchorsInPanes();
  change();
  anchors.forEach((restore) => restore());
}

// Keeps the inspector's content as the reader leaves it, with all that they unfolded.
function leavePlace() {
  const content = [...inspector.children];
  const anchors = anchorsInPanes();
  const scrolled = [inspector, ...inspector.querySelectorAll("nav")].map((each) => [each, each.scrollTop]);
  const focused = inspector.contains(document.activeElement) ? document.activeElement : null;
  places.delete(placeId);
  places.set(placeId, () => {
    inspector.replaceChildren(...content);
    anchors.forEach((restore) => restore());
    scrolled.forEach(([each, top]) => { each.scrollTop = top; });
    focused?.focus({ preventScroll: true });
  });
  if (places.size > MOST_PLACES) places.delete(places.keys().next().value);
}

// Returns a function that brings back the place of the history's current entry, if it was seen before.
function enterPlace() {
  placeId = history.state ?? Math.random();
  history.replaceState(placeId, "");
  return places.get(placeId);
}
