// A form made from a JSON Schema, and the JSON text that its answers come to.

import { h } from "./dom.js";

const fieldsOf = (schema) => Object.entries(schema?.properties ?? {}).map(([name, raw]) => {
  const field = { ...raw };
  const branches = [field.anyOf ?? field.oneOf ?? [field]].flat().map((it) => ({ ...it }));
  const kinds = branches.flatMap((it) => it.type ?? field.type ?? "any").filter((it) => it !== "null");
  const kind = new Set(kinds).size === 1 ? kinds[0] : "any";
  const constants = branches.every((it) => "const" in it) ? branches.map((it) => it.const) : null;
  const options = Array.isArray(field.enum) ? field.enum : kind === "boolean" ? [true, false] : constants;
  const isRequired = Array.isArray(schema.required) && schema.required.includes(name);
  return { ...field, name, kind, options, isRequired: isRequired && !("default" in field) };
});

export const inputs = (schema) => fieldsOf(schema).map((field) =>
  h("label", { "data-key": `field ${field.name}` },
    h("span", {}, h("b", {}, String(field.title ?? field.name)), " ",
      h("span.muted", {}, `${field.kind}${field.isRequired ? ", required" : ""}`)),
    input(field),
    field.description && h("small.muted", {}, String(field.description))));

function input(field) {
  // No `name`, since a field called "submit" would hide the form's own property.
  const common = { "data-field": true, required: field.isRequired };
  const preset = "default" in field ? JSON.stringify(field.default) : null;
  if (field.options) {
    const options = field.options.map((it) => h("option", { value: JSON.stringify(it) }, String(it)));
    return h("select", common, h("option", { value: "" }, preset && `default: ${preset}`), options);
  }
  if (["number", "integer"].includes(field.kind)) {
    return h("input", { ...common, placeholder: preset, inputmode: "decimal" });
  }
  const placeholder = preset ?? (field.kind === "string" ? null : "JSON");
  return h("textarea", { ...common, placeholder, rows: 1, spellcheck: "false" });
}

// Text is joined, not parsed and written again, so that a large integer stays exact.
export function answers(form, schema) {
  const controls = form.querySelectorAll("[data-field]");
  const members = fieldsOf(schema).flatMap((field, index) => {
    const typed = controls[index].value;
    const isText = !field.options && (field.kind === "string" || !isJson(typed));
    return typed === "" ? [] : `${JSON.stringify(field.name)}: ${isText ? JSON.stringify(typed) : typed}`;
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

export const onSubmit = (handle) => (event) => {
  event.preventDefault();
  handle(event.target);
};
