// A form that follows a JSON Schema, and has a mode in which the whole is typed as JSON.

import { h } from "./dom.js";
import {
  blanksOf,
  boundsOf,
  draftFor,
  fill,
  isBlank,
  jsonOf,
  jsonProblem,
  newDraft,
  problemOf,
  some,
  syntaxProblem,
} from "./draft.js";
import { isObject, isSame, parse, write } from "./exact.js";
import { button, select } from "./parts.js";
import { fieldOf } from "./schema.js";

const BLANKS = { omit: "leave it out", empty: "send it empty", null: "send null" };
const KINDS = {
  string: "text",
  integer: "whole number",
  number: "number",
  list: "list",
  json: "JSON",
};

export class Form {
  #field;
  #draft = null;
  // The whole as JSON, while it is typed as that.
  #text = null;
  #problem = null;
  // Problems are shown from the first try to send it.
  #isChecked = false;

  // With `json`, it begins in that mode with this text.
  constructor(schema, json = null) {
    this.#field = { ...fieldOf(schema), isNullable: false };
    if (this.#field.kind === "object") this.#draft = newDraft(this.#field);
    this.#text = json ?? (this.#draft ? null : "{}");
  }

  // Return the JSON text to send, or null after marking what is wrong.
  take() {
    this.#isChecked = true;
    if (this.#text !== null) this.#problem = objectProblem(this.#text);
    else
      this.#problem = some(this.#draft, problemOf)
        ? "Nothing was sent. See the marked fields."
        : null;
    return this.#problem ? null : (this.#text ?? jsonOf(this.#draft));
  }

  render() {
    const isJson = this.#text !== null;
    const oninput = (event) => {
      [this.#text, this.#problem] = [event.target.value, null];
    };
    return h(
      ".form",
      {},
      isJson
        ? h("textarea.json", {
            "aria-label": "JSON",
            spellcheck: "false",
            value: this.#text,
            oninput,
          })
        : this.#draft.parts.map((part) => fieldView(part, part.field.name, this.#isChecked)),
      h("div", { role: "alert" }, this.#problem && h("p.wrong", {}, this.#problem)),
    );
  }

  modeButton() {
    if (!this.#draft) return null;
    return this.#text === null
      ? button("Edit as JSON", () => this.#toJson(), { class: "plain" })
      : button("Back to the form", () => this.#toFields(), { class: "plain" });
  }

  // Neither change of mode may lose what has been typed.

  #toJson() {
    const isUnreadable = some(this.#draft, syntaxProblem);
    this.#isChecked ||= isUnreadable;
    this.#problem = isUnreadable ? "Mend or clear the marked fields first." : null;
    if (!isUnreadable) this.#text = write(parse(jsonOf(this.#draft)), 2);
  }

  #toFields() {
    this.#problem = objectProblem(this.#text);
    if (this.#problem) return;
    const value = parse(this.#text);
    const draft = draftFor(this.#field, value);
    if (!some(draft, syntaxProblem) && isKept(parse(jsonOf(draft)), value)) {
      [this.#draft, this.#text] = [draft, null];
    } else {
      this.#problem = "The form cannot hold all of this, so it stays as JSON.";
    }
  }
}

const objectProblem = (text) =>
  jsonProblem(text) ?? (isObject(parse(text)) ? null : "It must be an object, in { and }.");

// The form may add a required field that is empty, but it must have all of the `value`.
const isKept = (held, value) =>
  isObject(held) && isObject(value)
    ? Object.keys(value).every((key) => Object.hasOwn(held, key) && isKept(held[key], value[key]))
    : isSame(held, value);

function fieldView(draft, name, isChecked, ...buttons) {
  const { field } = draft;
  const problem = isChecked && problemOf(draft);
  const hints = [
    KINDS[field.kind],
    field.format,
    field.isRequired && field.name && "required",
    ...boundsOf(field).map((bound) => bound.words),
    field.pattern && `like ${field.pattern}`,
  ];
  const isTitled = field.title && plain(field.title) !== plain(name);
  const title = [
    h("b", {}, isTitled ? `${field.title} (${name})` : name),
    " ",
    h("span.muted", {}, hints.filter(Boolean).join(", ")),
  ];
  const notes = [
    field.description && h("small.muted", {}, field.description),
    problem && h("small.wrong", {}, problem),
  ];
  const extras = (...own) => h(".row.extras", {}, own, blankChoice(draft, name), buttons);
  if (field.kind in GROUPS) {
    const [content, own] = GROUPS[field.kind](draft, name, isChecked);
    return h("fieldset.group", {}, h("legend", {}, title), notes, content, extras(own));
  }
  const mayGrow = field.kind === "string" && !isLong(draft);
  return h(
    ".field",
    {},
    h("label", {}, h("span", {}, title), control(draft, problem)),
    notes,
    extras(mayGrow && small("Several lines", name, () => Object.assign(draft, { isLong: true }))),
  );
}

// Each gives a group's content, and what stands below that.
const GROUPS = {
  object(draft, name, isChecked) {
    if (!draft.parts) return [null, small("Fill in", name, () => fill(draft))];
    const clear = () => Object.assign(draft, { parts: null });
    return [
      draft.parts.map((part) => fieldView(part, part.field.name, isChecked)),
      blanksOf(draft.field).length > 0 && small("Clear", name, clear),
    ];
  },

  list(draft, name, isChecked) {
    draft.parts ??= [];
    const item = (part, index) => {
      const label = `${name} ${index + 1}`;
      const remove = small("Remove", label, () => draft.parts.splice(index, 1));
      return fieldView(part, label, isChecked, remove);
    };
    return [
      draft.parts.map(item),
      small("Add an item", name, () => draft.parts.push(newDraft(draft.field.item()))),
    ];
  },

  choices(draft) {
    draft.parts ??= [];
    const box = ({ title, json }) => {
      const oninput = (event) => {
        draft.parts = [
          ...draft.parts.filter((it) => it !== json),
          ...(event.target.checked ? [json] : []),
        ];
      };
      return h(
        "label.box",
        {},
        h("input", { type: "checkbox", checked: draft.parts.includes(json), oninput }),
        title,
      );
    };
    const { options } = draft.field;
    const titles = draft.parts.map((json) => options.find((it) => it.json === json).title);
    const order = titles.length > 1 && h("small.muted", {}, `In this order: ${titles.join(", ")}`);
    return [h(".row", {}, options.map(box)), order];
  },
};

// No control has a `name`, since a field called "submit" would hide the form's own property.
function control(draft, problem) {
  const { kind, options } = draft.field;
  const oninput = (event) => Object.assign(draft, { text: event.target.value });
  const common = { value: draft.text, oninput, "aria-invalid": problem && "true" };
  if (kind === "choice")
    return select([["", ""], ...options.map((it) => [it.json, it.title])], common);
  if (kind === "json" || isLong(draft)) return h("textarea", { ...common, spellcheck: "false" });
  const onpaste = kind === "string" ? (event) => pasteLines(draft, event) : null;
  return h("input", { ...common, onpaste, type: "text", autocomplete: "off", spellcheck: "false" });
}

// A one-line field would turn pasted line breaks into spaces.
function pasteLines(draft, event) {
  const { selectionStart: start, selectionEnd: end, value } = event.target;
  const pasted = event.clipboardData.getData("text/plain");
  if (!/[\r\n]/.test(pasted)) return;
  event.preventDefault();
  draft.text = value.slice(0, start) + pasted + value.slice(end);
}

function isLong(draft) {
  draft.isLong ||= /[\r\n]/.test(draft.text);
  return draft.isLong;
}

function blankChoice(draft, name) {
  const blanks = blanksOf(draft.field);
  if (blanks.length < 2 || !isBlank(draft)) return null;
  return select(
    blanks.map((blank) => [blank, `While blank, ${BLANKS[blank]}`]),
    {
      "aria-label": `While ${name} is blank`,
      value: draft.blank,
      oninput: (event) => Object.assign(draft, { blank: event.target.value }),
    },
  );
}

const small = (label, name, onclick) =>
  button(label, onclick, { class: "plain", "aria-label": `${label}: ${name}` });

const plain = (text) => text.toLowerCase().replace(/[\s_-]/g, "");
