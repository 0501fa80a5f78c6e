// Reads the table of values, which values.py describes.

// A value as its tag and its parts. A text has the tag "text".
function entryOf(at) {
  while (values[at][0] === "quoted") at = values[at][1];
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
  if (tag === "message" || tag === "json") return previewOf(parts.at(-1), room);
  if (tag === "turn") {
    const calls = parts.slice(3).map((part, n) => (n % 2 ? `(${previewOf(part, room)}) ` : previewOf(part)));
    const content = isSilent(parts[2]) ? "" : previewOf(parts[2], room);
    return `${content} ${calls.join("")}`.trim().slice(0, room);
  }
  if (tag === "[" && parts.length && values[parts.at(-1)][0] === "message") return previewOf(parts.at(-1), room);
  let preview = "";
  for (const [key, item] of membersOf(entry)) {
    if (preview.length >= room) break;
    if (preview) preview += ", ";
    if (typeof key === "string") preview += `${visible(key.slice(0, 40))}: `;
    if (preview.length < room) preview += previewOf(item, room - preview.length);
  }
  return preview || (tag === "{" ? "{}" : "[]");
}

// The parts of a text that the review quoted, each as its start and end.
function quotedIn(at) {
  const [tag, inner, start, end] = values[at];
  return tag === "quoted" ? [[+start, +end], ...quotedIn(inner)] : [];
}

// For each value, whether it or a part of it passes `test`, outside the entries that are `skipped`.
// An entry refers only to earlier ones, so one pass tells.
function valuesWith(test, skipped = () => false) {
  const found = new Uint8Array(values.length);
  values.forEach((entry, at) => {
    const isInside = typeof entry !== "string" && entry.some((part) => typeof part === "number" && found[part]);
    found[at] = !skipped(entry) && (isInside || test(entry));
  });
  return found;
}

const wasCut = valuesWith((entry) => entry[0] === "cut");
const wasQuoted = valuesWith((entry) => entry[0] === "quoted");

function isSystemPrompt(entry) {
  if (entry[0] === "message") return entry.length === 3 && isSystemPrompt(values[entry[2]]);
  return entry[0] === "turn" && values[entry[1]] === "system";
}

const isSilent = (at) => values[at] === "" || (values[at][0] === "=" && values[at][1] === "null");
