// A form made from a JSON Schema, and the JSON text that its answers come to.

import { h } from "./dom.js";

// What has been typed, by form and field, so that it is there again after a visit to another view.
const drafts = new Map();

function resolved(raw, root) {
  const path = typeof raw?.$ref === "string" && raw.$ref.startsWith("#/") ? raw.$ref.split("/").slice(1) : null;
  return { ...path?.reduce((place, step) => place?.[step], root), ...raw };
}

// A request for input is stored without the gateway's secrets, and the gap is no value to send.
const isWhole = (value) => !JSON.stringify(value)?.includes("[REDACTED]");

const fieldsOf = (schema) => Object.entries(schema?.properties ?? {}).map(([name, raw]) => {
  const field = resolved(raw, schema);
  const branches = [field.anyOf ?? field.oneOf ?? [field]].flat()
    .map((it) => resolved(it, schema)).filter((it) => it.type !== "null");
  const kinds = branches.flatMap((it) => it.type ?? field.type ?? "any").filter((it) => it !== "null");
  const kind = new Set(kinds).size === 1 ? String(kinds[0]) : "any";
  const choices = branches.map((it) => it.enum ?? ("const" in it ? [it.const] : kind === "boolean" && [true, false]));
  const options = choices.length > 0 && choices.every(Array.isArray) && choices.flat().filter(isWhole);
  const isRequired = Array.isArray(schema.required) && schema.required.includes(name);
  const preset = isWhole(field.default) ? JSON.stringify(field.default) : undefined;
  return { ...field, name, kind, options, isRequired, preset };
});

// Some schemas are no plain list of fields.
const needsJson = (schema) =>
  ["allOf", "anyOf", "oneOf", "$ref", "patternProperties"].some((key) => schema?.[key]) ||
  (!fieldsOf(schema).length && Boolean(schema) && (schema.additionalProperties ?? !schema.properties));

export function inputs(key, schema) {
  const whole = { name: "arguments", kind: "object", preset: "{}" };
  return (needsJson(schema) ? [whole] : fieldsOf(schema)).map((field) =>
    h("label", { "data-key": `field ${field.name}` },
      h("span", {}, h("b", {}, field.name), " ",
        h("span.muted", {}, `${field.kind}${field.isRequired ? ", required" : ""}`)),
      input(field, JSON.stringify([key, field.name])),
      h("small.muted", {}, String(field.description ?? field.title ?? ""))));
}

function input({ kind, options, preset, isRequired }, key) {
  const draft = drafts.get(key);
  // No `name`, since a field called "submit" would hide the form's own property.
  const common = {
    "data-field": true,
    required: isRequired && !preset,
    oninput: (event) => drafts.set(key, event.target.value),
  };
  if (options) {
    return h("select", common,
      h("option", { value: "" }, preset && `default: ${preset}`),
      options.map((it) => {
        const value = JSON.stringify(it);
        return h("option", { value, selected: value === draft }, typeof it === "string" ? it : value);
      }));
  }
  if (["number", "integer"].includes(kind)) {
    return h("input", { ...common, placeholder: preset, inputmode: "decimal", value: draft });
  }
  const placeholder = preset ?? (kind === "string" ? null : "JSON");
  return h("textarea", { ...common, placeholder, rows: 1, spellcheck: "false" }, draft);
}

// Text is joined, not parsed and written again, so that a large integer stays exact.
export function answers(form, schema) {
  const controls = form.querySelectorAll("[data-field]");
  if (needsJson(schema)) return controls[0].value || "{}";
  const members = fieldsOf(schema).flatMap((field, index) => {
    const typed = controls[index].value;
    const isText = !field.options && (field.kind === "string" || !isJson(typed));
    const json = typed === "" ? field.isRequired && field.preset : isText ? JSON.stringify(typed) : typed;
    return json ? `${JSON.stringify(field.name)}: ${json}` : [];
  });
  return `{${members.join(", ")}}`;
}

function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}
