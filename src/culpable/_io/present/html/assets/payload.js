// Payloads, drawn from the table of values (see values.py). What is folded opens in place.

const TEXT_AT_FIRST = 1600;
const LINES_AT_FIRST = 400;
const ITEMS_AT_EACH_END = 20;
const ITEMS_AT_ONCE = 500;
const INLINE = 44;

// A value as its tag and its parts. A text has the tag "text".
function entryOf(at) {
  if (typeof values[at] === "string") return ["text", values[at]];
  const later = [];
  for (; values[at][0].endsWith("+"); at = values[at][1]) later.unshift(values[at].slice(2));
  return values[at].concat(...later);
}

// The keys or indexes of an object or a list, each with its value. A cut one has no key.
function membersOf([tag, ...parts]) {
  const isCut = (at) => values[at][0] === "cut" && values[at][2] !== "character";
  const members = [];
  for (let at = 0, index = 0; at < parts.length; at += tag === "{" ? 2 : 1) {
    if (isCut(parts[at])) members.push([null, parts[at]]);
    else members.push(tag === "{" ? [values[parts[at]], parts[at + 1]] : [index, parts[at]]);
    index += isCut(parts[at]) ? +values[parts[at]][1] : 1;
  }
  return members;
}

// The start of a value on one line. Of a list of messages, that is the latest.
function previewOf(at, room = 140) {
  const entry = entryOf(at);
  const [tag, ...parts] = entry;
  if (tag === "text") return visible(parts[0].slice(0, room).replace(/\s+/g, " "));
  if (tag === "=") return parts[0];
  if (tag === "cut") return parts[2] === undefined ? "…" : previewOf(parts[2], room);
  if (tag === "message") return previewOf(parts.at(-1), room);
  if (tag === "turn") {
    const calls = parts.slice(3).map((part, n) => (n % 2 ? `(${previewOf(part, room)}) ` : previewOf(part)));
    return `${isSilent(parts[2]) ? "" : `${previewOf(parts[2], room)} `}${calls.join("")}`.trim().slice(0, room);
  }
  if (tag === "[" && parts.length && values[parts.at(-1)][0] === "message") return previewOf(parts.at(-1), room);
  let said = "";
  for (const [key, item] of membersOf(entry)) {
    if (said.length >= room) break;
    said += `${said && ", "}${typeof key === "string" ? `${visible(key.slice(0, 40))}: ` : ""}`;
    said += said.length < room ? previewOf(item, room - said.length) : "";
  }
  return said || (tag === "{" ? "{}" : "[]");
}

const isSilent = (at) => values[at] === "" || (values[at][0] === "=" && values[at][1] === "null");

// Prompts and replies are mostly prose, which reads badly with its newlines escaped.
const asJson = (text) => visible(JSON.stringify(text)).replace(/\\./g, (escape) => (escape === "\\n" ? "\n" : escape));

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
function opener(label, more, holder = (element) => element.parentElement) {
  return button(label, ({ currentTarget }) => {
    const parts = [more()].flat(Infinity).filter(Boolean);
    holder(currentTarget).replaceWith(...parts);
    parts[0].tabIndex = -1;
    parts[0].focus({ preventScroll: true });
  }, { class: "more" });
}

// Draws the values in one pane.
class Drawing {
  constructor(asChat) {
    this.asChat = asChat;
    this.linesLeft = LINES_AT_FIRST;
    this.hasChat = false;
  }

  // `marks` are pairs of a location, from this value down, and a note. `inside` a mark, all is marked.
  lines(at, { key = "", depth = 0, marks = [], inside = false, bare = false, open = false } = {}) {
    const entry = entryOf(at);
    const below = marks.filter(([location]) => location.length);
    const marked = inside || below.length < marks.length;
    const line = (...content) => this.line(depth, marked, key && span("key", key), content);
    const said = [...new Set(marks.filter(([location, note]) => !location.length && note).map(([, note]) => note))];
    const note = said.length && this.note(depth, said.join("; "));
    if (entry[0] === "message") {
      this.hasChat = true;
      if (!this.asChat || below.length) return this.lines(entry[1], { key, depth, marks, inside, open });
      return [key && line(), entry.slice(2).map((turn) => this.turn(turn, { depth, marked })), note];
    }
    if (entry[0] !== "{" && entry[0] !== "[") return [line(this.scalar(entry, bare)), note];
    const closing = entry[0] === "{" ? "}" : "]";
    const inline = !below.length && inlineOf(entry);
    if (inline) return [line(inline), note];
    const members = membersOf(entry);
    if (this.linesLeft <= 0 && !below.length && !open) {
      const label = `${entry[0]} ${counted(members.length, closing === "}" ? "field" : "item")} ${closing}`;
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
      if (at >= first && at < members.length - last && !marks.length && place !== null) {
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
    this.linesLeft = style === "tool" ? Math.min(LINES_AT_FIRST, 8) : LINES_AT_FIRST / 10;
    const said = !(isSilent(content) && calls.length) && this.lines(content, { bare: true });
    const called = calls.map((part, n) => n % 2 === 1 &&
      this.lines(part, { key: `calls ${previewOf(calls[n - 1], 80)} ` }));
    this.linesLeft = LINES_AT_FIRST / 10;
    return h("div", { class: `turn ${style}${marked ? " marked" : ""}`, "--depth": Math.min(depth, 4) },
      h(link ? "a" : "p", { ...link, class: "speaker" }, h("b", {}, name),
        ![name, "assistant"].includes(role) && span("muted", ` ${role}`)),
      said, called, aside);
  }

  scalar([tag, ...parts], bare) {
    if (tag === "=") return parts[0];
    if (tag === "cut") {
      return [parts[2] !== undefined && this.scalar(entryOf(parts[2]), bare),
        span("cut", ` … ${counted(+parts[0], `more ${parts[1]}`)}, not in this page`)];
    }
    const [text] = parts;
    const drawn = (part) => (bare && part ? span("prose", visible(part)) : span("", asJson(part)));
    if (text.length <= TEXT_AT_FIRST + 200) return drawn(text);
    return span("", drawn(text.slice(0, TEXT_AT_FIRST)), " ",
      opener(`… ${number(text.length - TEXT_AT_FIRST)} more characters`, () => drawn(text)));
  }

  opener(label, more) {
    return opener(label, () => {
      this.linesLeft = LINES_AT_FIRST;
      return more();
    });
  }

  keyOf(place) {
    return typeof place === "string" ? `${asJson(place)}: ` : "";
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

// A pane opens on what is marked in it, or else on a chat's latest turn.
function scrollToTheMatter(figure) {
  const frame = figure.querySelector(".json");
  const mark = frame.querySelector("mark, .marked");
  const latest = !figure.closest(".conversation") && [...frame.querySelectorAll(":scope > .turn")].at(-1);
  const target = mark ?? latest;
  frame.scrollTop = target ? target.offsetTop - frame.clientHeight / (mark ? 3 : 8) : 0;
}

function payloadPane(title, at, marks, asChat = true) {
  const drawing = new Drawing(asChat);
  const lines = drawing.lines(at, { marks });
  const figure = pane(title, lines, drawing.hasChat && button(asChat ? "As recorded" : "As a chat", () => {
    const other = payloadPane(title, at, marks, !asChat);
    figure.replaceWith(other);
    scrollToTheMatter(other);
    other.querySelector("button").focus({ preventScroll: true });
  }));
  return figure;
}

// Whether each value holds `word`. An entry refers only to earlier ones, so one pass tells.
const lowered = [];
function holding(word) {
  const holds = new Uint8Array(values.length);
  values.forEach((entry, at) => {
    if (typeof entry === "string") holds[at] = (lowered[at] ??= entry.toLowerCase()).includes(word);
    else if (entry[0] === "=") holds[at] = entry[1].includes(word);
    else holds[at] = entry.some((part) => typeof part === "number" && holds[part]);
  });
  return holds;
}
