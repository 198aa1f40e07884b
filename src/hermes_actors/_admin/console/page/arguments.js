// A call's arguments for a person to read: whole, and with nothing invisible left unseen.

import { h } from "./dom.js";
import { isObject, parse, write } from "./exact.js";

// Controls, changes of direction, joiners, fillers, and every space but the plain one.
const INVISIBLE = /((?:(?![\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/u;

export const spelledOut = (text) =>
  text.split(INVISIBLE).map((part, index) => (index % 2 ? h("mark", {}, codePoints(part)) : part));

// Text is shown as text, line by line, and anything else as JSON.
export function argumentList(json) {
  const members = tryToParse(json);
  if (!isObject(members)) return h("pre.whole", {}, spelledOut(json));
  if (!Object.keys(members).length) return h("p.muted", {}, "It has no arguments.");
  return h(
    "dl.arguments",
    {},
    Object.entries(members).map(([name, value]) => [
      h("dt", {}, spelledOut(name)),
      h(
        "dd",
        {},
        typeof value === "string" ? h("q", {}, spelledOut(value)) : spelledOut(write(value, 2)),
      ),
    ]),
  );
}

function tryToParse(json) {
  try {
    return parse(json);
  } catch {
    return null; // Redaction can leave a record's arguments no longer JSON.
  }
}

const codePoints = (text) =>
  [...text]
    .map((it) => `U+${it.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`)
    .join(" ");
