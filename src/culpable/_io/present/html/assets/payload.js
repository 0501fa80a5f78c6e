// Payloads, drawn from the table of values (see values.py). What is folded opens in place.

const TEXT_AT_FIRST = 1600;
const LINES_AT_FIRST = 400;
const LINES_OF_A_TURN = 40;
const LINES_OF_A_RESULT = 8;
const ITEMS_AT_EACH_END = 20;
const ITEMS_AT_ONCE = 500;
const INLINE = 44;

// Prompts and replies are mostly prose, which reads badly with its newlines escaped.
const escaped = (text) =>
  visible(JSON.stringify(text).slice(1, -1)).replace(/\\./g, (escape) => (escape === "\\n" ? "\n" : escape));
const asJson = (text) => `"${escaped(text)}"`;

function inlineOf(entry) {
  if (entry.length > 13) return null;
  const items = membersOf(entry).map(([key, item]) => {
    const [tag, text] = entryOf(item);
    const said = tag === "=" ? text : tag === "text" && text.length < INLINE && visible(JSON.stringify(text));
    return said && (typeof key === "string" ? `${asJson(key)}: ${said}` : said);
  });
  const text = `${entry[0]}${items.join(", ")}${entry[0] === "{" ? "}" : "]"}`;
  return items.every(Boolean) && text.length <= INLINE ? text : null;
}

// A button that puts `more()` in the place of what holds it, and leaves the focus there.
function opener(label, more) {
  return button(label, ({ currentTarget }) => {
    const hadFocus = document.activeElement === currentTarget;
    const parts = [more()].flat(Infinity).filter(Boolean);
    currentTarget.parentElement.replaceWith(...parts);
    parts[0].tabIndex = -1;
    if (hadFocus) parts[0].focus({ preventScroll: true });
  }, { class: "more" });
}

function openAll() {
  keepingThePlace(() => {
    const folded = () => inspector.querySelectorAll(".payloads .more");
    while (folded().length) folded().forEach((each) => each.click());
  });
  inspector.querySelector(".payloads .json").focus({ preventScroll: true });
}

// Draws the values in one pane.
class Drawing {
  constructor(asChat, search) {
    this.asChat = asChat;
    this.search = search;
    this.linesLeft = LINES_AT_FIRST;
    this.hasChat = false;
    this.hasJson = false;
  }

  // What holds a quotation or a word of the search is never folded.
  isWanted(at) {
    return wasQuoted[at] || this.search.isIn(at);
  }

  // `marks` are pairs of a location, from this value down, and a note. `inside` a mark, all is marked.
  lines(at, { key = "", depth = 0, marks = [], inside = false, bare = false, open = false } = {}) {
    const entry = entryOf(at);
    const below = marks.filter(([location]) => location.length);
    const here = marks.filter(([location]) => !location.length);
    const marked = inside || here.length > 0;
    const line = (...content) => this.line(depth, marked, key && span("key", key), content);
    const notes = new Set(here.map(([, note]) => note).filter(Boolean));
    const note = notes.size && this.note(depth, [...notes].join("; "));
    if (entry[0] === "message") {
      this.hasChat = true;
      if (!this.asChat || below.length) return this.lines(entry[1], { key, depth, marks, inside, open });
      return [key && line(), entry.slice(2).map((turn) => this.turn(turn, { depth, marked })), note];
    }
    if (entry[0] === "json") {
      this.hasJson = true;
      if (!this.asChat) return this.lines(entry[1], { key, depth, marks: here, inside });
      return [line(span("cut", "JSON in a string:")), this.lines(entry[2], { depth, marks, inside, open })];
    }
    if (entry[0] !== "{" && entry[0] !== "[") return [line(this.scalar(at, bare)), note];
    const [closing, unit] = entry[0] === "{" ? ["}", "field"] : ["]", "item"];
    const isWanted = below.length || this.isWanted(at);
    const inline = !isWanted && inlineOf(entry);
    if (inline) return [line(inline), note];
    const members = membersOf(entry);
    if (this.linesLeft <= 0 && !isWanted && !open) {
      const label = `${entry[0]} ${counted(members.length, unit)} ${closing}`;
      return line(this.opener(label, () => this.lines(at, { key, depth, marks, inside, open: true })));
    }
    const isChat = this.asChat && closing === "]" && members.some(([, item]) => values[item][0] === "message");
    const inner = { depth: depth + !isChat, marks: below, inside: marked };
    const isHeld = (place) => members.some(([name]) => name === place);
    return [
      isChat ? key && line() : line(entry[0]),
      this.members(members, inner, ITEMS_AT_EACH_END, ITEMS_AT_EACH_END),
      below.filter(([[place]]) => !isHeld(place)).map(([[place], why]) => [
        this.line(depth + 1, true, span("key", this.keyOf(place)), "(missing)"), why && this.note(depth + 1, why)]),
      !isChat && this.line(depth, marked, closing),
      note,
    ];
  }

  // The `first` and `last` members, and those that are marked. The end holds the latest message.
  members(members, inner, first, last) {
    const drawn = [];
    let folded = [];
    const fold = (some) => some.length && this.line(inner.depth, inner.inside,
      this.opener(`… ${number(some.length)} more`, () => this.members(some, inner, ITEMS_AT_ONCE, 0)));
    members.forEach(([place, item], at) => {
      const marks = inner.marks.filter(([location]) => location[0] === place)
        .map(([location, note]) => [location.slice(1), note]);
      const isWanted = marks.length || place === null || this.isWanted(item);
      if (at >= first && at < members.length - last && !isWanted) {
        folded.push([place, item]);
        return;
      }
      drawn.push(fold(folded), this.lines(item, { ...inner, key: this.keyOf(place), marks }));
      folded = [];
    });
    return [drawn, fold(folded)];
  }

  turn(at, { depth = 0, marked = false, link = null, aside = null } = {}) {
    const [, roleAt, speaker, content, ...calls] = entryOf(at);
    const role = previewOf(roleAt, 40);
    const style = ["user", "system", "tool", "error"].includes(role) ? role : "assistant";
    const name = previewOf(speaker, 80) || role;
    this.linesLeft = style === "tool" ? LINES_OF_A_RESULT : LINES_OF_A_TURN;
    const { search } = this;
    if (!search.isIn(at)) this.search = NO_SEARCH; // The search may leave out a system prompt.
    const said = !(isSilent(content) && calls.length) && this.lines(content, { bare: true });
    const called = calls.map((part, n) => n % 2 === 1 &&
      this.lines(part, { key: this.withHits(`calls ${previewOf(calls[n - 1], 80)} `) }));
    this.search = search;
    this.linesLeft = LINES_OF_A_TURN;
    return h("div", { class: `turn ${style}${marked ? " marked" : ""}`, "--depth": Math.min(depth, 4) },
      h(link ? "a" : "p", { ...link, class: "speaker" }, h("b", {}, this.withHits(name)),
        ![name, "assistant"].includes(role) && span("muted", ` ${role}`)),
      said, called, aside);
  }

  scalar(at, bare) {
    const [tag, ...parts] = entryOf(at);
    if (tag === "cut") {
      return [parts[2] !== undefined && this.scalar(parts[2], bare),
        span("cut", ` … ${counted(+parts[0], `more ${parts[1]}`)}, not in this page`)];
    }
    const [text] = parts;
    const [hits, quoted] = [this.search.hitsIn(text), quotedIn(at)];
    if (tag === "=") return withMarks(text, hits, quoted);
    const drawn = (part) => (bare && part
      ? span("prose", withMarks(part, hits, quoted))
      : span("", '"', withMarks(part, hits, quoted, escaped), '"'));
    if (text.length <= TEXT_AT_FIRST + 200 || this.isWanted(at)) return drawn(text);
    return span("", drawn(text.slice(0, TEXT_AT_FIRST)), " ",
      opener(`… ${number(text.length - TEXT_AT_FIRST)} more characters`, () => drawn(text)));
  }

  withHits(text) {
    return withMarks(text, this.search.hitsIn(text), [], String);
  }

  opener(label, more) {
    return opener(label, () => {
      this.linesLeft = LINES_AT_FIRST;
      return more();
    });
  }

  keyOf(place) {
    return typeof place === "string" ? this.withHits(`${asJson(place)}: `) : "";
  }

  line(depth, marked, ...content) {
    this.linesLeft -= 1;
    return h(marked ? "mark" : "div", { class: "line", "--depth": Math.min(depth, 12) }, content);
  }

  note(depth, text) {
    return h("div", { class: "line note", "--depth": Math.min(depth, 12) }, text);
  }
}

function pane(title, content, control) {
  return h("figure", {}, h("header", {}, h("figcaption", {}, title), control),
    h("div", { class: "json", tabindex: 0, role: "group", "aria-label": title }, content));
}

// A pane opens on the first of these that it has, or else on a chat's latest turn.
const MATTERS = [".hit", "mark.line", ".marked .quoted", ".marked", ".warned .quoted", ".warned", ".quoted"];

function scrollToTheMatter(figure) {
  const frame = figure.querySelector(".json");
  const mark = MATTERS.map((each) => frame.querySelector(each)).find(Boolean);
  const latest = !figure.closest(".conversation") && [...frame.querySelectorAll(":scope > .turn")].at(-1);
  const target = mark ?? latest;
  frame.scrollTop = target ? target.offsetTop - frame.clientHeight / (mark ? 3 : 8) : 0;
}

function payloadPane(title, at, marks, search, asChat = true) {
  const drawing = new Drawing(asChat, search);
  const lines = drawing.lines(at, { marks });
  let otherWay = "As recorded";
  if (!asChat) otherWay = drawing.hasChat ? "As a chat" : "As JSON";
  const figure = pane(title, lines, (drawing.hasChat || drawing.hasJson) && button(otherWay, () => {
    const other = payloadPane(title, at, marks, search, !asChat);
    figure.replaceWith(other);
    scrollToTheMatter(other);
    other.querySelector("button").focus({ preventScroll: true });
  }));
  return figure;
}
