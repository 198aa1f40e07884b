// What has been entered in a field, and the JSON that it comes to.
//
// A draft has `text` for what is typed or chosen, or `parts` for a list, an object or several
// choices. While it has neither, `blank` says what is meant: "omit", "empty" or "null".

import { isLess, isNumber, isObject, parse, write } from "./exact.js";

const EMPTY = { string: '""', list: "[]", choices: "[]" };
// A schema that requires itself several times would otherwise unfold into billions of fields.
const MAX_UNFOLDED = 1000;
const SYNTAX = {
  integer: [/^-?(0|[1-9]\d*)$/, "Write a whole number, such as 12."],
  number: [/^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/, "Write a number, such as 12.5."],
};

// For each bound: its words, and whether a value or a size breaks it.
const BOUNDS = {
  minimum: [(n) => `at least ${n}`, (it, n) => isLess(it, n)],
  maximum: [(n) => `at most ${n}`, (it, n) => isLess(n, it)],
  exclusiveMinimum: [(n) => `over ${n}`, (it, n) => !isLess(n, it)],
  exclusiveMaximum: [(n) => `under ${n}`, (it, n) => !isLess(it, n)],
  minLength: [(n) => `${n} or more characters`, (it, n) => isLess(it, n)],
  maxLength: [(n) => `${n} or fewer characters`, (it, n) => isLess(n, it)],
  minItems: [(n) => `${n} or more items`, (it, n) => isLess(it, n)],
  maxItems: [(n) => `${n} or fewer items`, (it, n) => isLess(n, it)],
};

export function boundsOf({ kind, bounds }) {
  const ending =
    { string: /Length$/, list: /Items$/, choices: /Items$/ }[kind] ?? (SYNTAX[kind] && /mum$/);
  return Object.entries(bounds)
    .filter(([key]) => ending?.test(key))
    .map(([key, n]) => ({ words: BOUNDS[key][0](n), isBrokenBy: (it) => BOUNDS[key][1](it, n) }));
}

// What a blank can mean in this field.
export const blanksOf = ({ kind, isRequired, isNullable }) =>
  [!isRequired && "omit", kind in EMPTY && "empty", isNullable && "null"].filter(Boolean);

export const isBlank = ({ field, text, parts }) =>
  field.kind === "object"
    ? !parts
    : !(field.kind === "string" ? text : text.trim()) && !parts?.length;

// A new draft holds its field's default, so that what is seen is what is sent.
// The outermost draft takes a place too, though it is no field.
export function newDraft(field, value = field.preset, room = { left: MAX_UNFOLDED + 1 }) {
  if (room.left-- <= 0) return draftFor(field, undefined);
  const draft = draftOf(field, value, (member, given) => newDraft(member, given, room));
  if (field.kind === "object" && !draft.parts && !blanksOf(field).length) fill(draft, room);
  return draft;
}

// Hold just this value. What does not fit the field is dropped.
export const draftFor = (field, value) => draftOf(field, value, draftFor);

export function fill(draft, room = { left: MAX_UNFOLDED }) {
  draft.parts = draft.field.members().map((member) => newDraft(member, member.preset, room));
}

function draftOf(field, value, inner) {
  const blanks = blanksOf(field);
  const fits = field.kind === "string" ? typeof value === "string" : Array.isArray(value);
  const meant = value === null ? "null" : fits && "empty";
  const draft = { field, text: "", parts: null, blank: blanks.includes(meant) ? meant : blanks[0] };
  const isOption = (it) => field.options.some((option) => option.json === write(it));
  if (value === undefined || (value === null && field.isNullable)) return draft;
  if (field.kind === "json") draft.text = write(value, 2);
  else if (field.kind === "choice") draft.text = isOption(value) ? write(value) : "";
  else if (field.kind === "string") draft.text = fits ? value : "";
  else if (field.kind in SYNTAX) draft.text = isNumber(value) ? value.rawJSON : "";
  else if (field.kind === "object" && isObject(value)) {
    const given = (name) => (Object.hasOwn(value, name) ? value[name] : undefined);
    draft.parts = field.members().map((member) => inner(member, given(member.name)));
  } else if (field.kind === "choices" && fits) {
    draft.parts = value.filter(isOption).map((it) => write(it));
  } else if (field.kind === "list" && fits) {
    draft.parts = value.map((it) => inner(field.item(), it));
  }
  return draft;
}

// Return its JSON, or undefined if it is left out or cannot be read.
export function jsonOf(draft) {
  const { field, text, parts, blank } = draft;
  if (isBlank(draft)) return { empty: EMPTY[field.kind], null: "null" }[blank];
  if (field.kind === "string") return write(text);
  if (field.kind === "choices") return `[${parts.join(",")}]`;
  if (field.kind === "list") return `[${parts.flatMap((it) => jsonOf(it) ?? []).join(",")}]`;
  if (field.kind !== "object") return syntaxProblem(draft) ? undefined : text.trim();
  const member = (it, json = jsonOf(it)) => (json ? `${write(it.field.name)}:${json}` : []);
  return `{${parts.flatMap((it) => member(it)).join(",")}}`;
}

// Return what is wrong with this field itself, if anything.
export function problemOf(draft) {
  const { field, text, parts, blank } = draft;
  if (isBlank(draft) && blank !== "empty") return blank ? null : "This is required.";
  const measure = field.kind in SYNTAX ? text.trim() : String((parts ?? [...text]).length);
  const broken = () => boundsOf(field).find((bound) => bound.isBrokenBy(measure));
  return syntaxProblem(draft) ?? (broken() ? `It takes ${broken().words}.` : null);
}

// Whether `test` holds of it or of anything inside it.
export const some = (draft, test) =>
  Boolean(test(draft)) || (draft.parts ?? []).some((part) => part.field && some(part, test));

export function syntaxProblem({ field, text }) {
  if (!text.trim()) return null;
  if (field.kind === "json") return jsonProblem(text);
  const [syntax, advice] = SYNTAX[field.kind] ?? [];
  return syntax && !syntax.test(text.trim()) ? advice : null;
}

export function jsonProblem(text) {
  try {
    parse(text);
    return null;
  } catch (error) {
    return `This is not JSON, in which text has double quotes. ${error.message}`;
  }
}
