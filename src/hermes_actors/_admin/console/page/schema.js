// What a JSON Schema asks of a person, as fields.
//
// A field's `kind` is string, number, integer, choice, choices, list or object. Whatever fits none
// of these is of the kind json, and is typed as that.

import { isNumber, isObject, write } from "./exact.js";

const MAX_DEPTH = 12;
const MAX_HOPS = 20;
const YES_OR_NO = [
  { title: "Yes", json: "true" },
  { title: "No", json: "false" },
];
const BOUNDS = [
  ...["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"],
  ...["minLength", "maxLength", "minItems", "maxItems"],
];

// A request for input is stored without the gateway's secrets, and the gap is no value to send.
const isWhole = (value) => !write(value)?.includes("[REDACTED]");
const listOf = (value) => (Array.isArray(value) ? value : []);
const textOf = (value) => (typeof value === "string" ? value : "");

// The fields inside one are made only when they are asked for, since a schema may contain itself.
export function fieldOf(given, root = given, { name = "", isRequired = true, depth = 0 } = {}) {
  const [schema, isNullable] = withoutNull(resolved(given, root), root);
  const inner = (each, about) => fieldOf(each, root, { ...about, depth: depth + 1 });
  const options = optionsOf(schema, root);
  const items = schema.type === "array" && resolved(schema.items, root);
  const several = items && items.type !== "boolean" && optionsOf(items, root);
  const kind = options ? "choice" : several ? "choices" : kindOf(schema, depth);
  return {
    name,
    isRequired,
    isNullable,
    kind: depth > MAX_DEPTH ? "json" : kind,
    title: textOf(schema.title),
    description: textOf(schema.description),
    format: textOf(schema.format),
    pattern: textOf(schema.pattern),
    preset: isWhole(schema.default) ? (schema.default ?? undefined) : undefined,
    options: options || several,
    bounds: Object.fromEntries(
      BOUNDS.filter((key) => isNumber(schema[key])).map((key) => [key, schema[key].rawJSON]),
    ),
    item: () => inner(schema.items),
    members: () =>
      Object.entries(schema.properties).map(([key, each]) =>
        inner(each, { name: key, isRequired: listOf(schema.required).includes(key) }),
      ),
  };
}

function kindOf(schema, depth) {
  if (["string", "number", "integer"].includes(schema.type)) return schema.type;
  if (schema.type === "array")
    return isObject(schema.items) && !schema.prefixItems ? "list" : "json";
  if (!isObject(schema.properties) || (schema.type ?? "object") !== "object") return "json";
  // With no members named, a tool's arguments are none, but an object inside them is anything.
  const isOpen = schema.patternProperties || (schema.additionalProperties ?? depth > 0);
  return Object.keys(schema.properties).length || !isOpen ? "object" : "json";
}

// Follow a reference within the schema, and merge the parts of an `allOf`.
function resolved(schema, root, hops = { left: MAX_HOPS }) {
  if (!isObject(schema) || hops.left-- <= 0) return {};
  const { $ref: reference, allOf, ...own } = schema;
  const parts = [
    ...(textOf(reference).startsWith("#") ? [pointedAt(reference, root)] : []),
    ...listOf(allOf),
  ];
  const all = [...parts.map((part) => resolved(part, root, hops)), own];
  const members = all.map((part) => part.properties).filter(isObject);
  return {
    ...Object.fromEntries(all.flatMap(Object.entries)),
    properties: members.length ? Object.fromEntries(members.flatMap(Object.entries)) : undefined,
    required: all.flatMap((part) => listOf(part.required)),
  };
}

const pointedAt = (reference, root) =>
  reference
    .split("/")
    .slice(1)
    .reduce((place, key) => place?.[key.replaceAll("~1", "/").replaceAll("~0", "~")], root);

// Return the schema of what it allows besides null, and whether it allows that.
function withoutNull(schema, root) {
  if (Array.isArray(schema.type)) {
    const types = schema.type.filter((type) => type !== "null");
    return [
      { ...schema, type: types.length === 1 ? types[0] : "several" },
      schema.type.includes("null"),
    ];
  }
  const { anyOf, oneOf, ...own } = schema;
  const branches = listOf(anyOf ?? oneOf).map((branch) => resolved(branch, root));
  const others = branches.filter((branch) => branch.type !== "null");
  const isNullable = others.length < branches.length;
  return [others.length === 1 ? resolved({ allOf: others, ...own }, root) : schema, isNullable];
}

// Return each value that it allows with its title, or null if they cannot be listed.
function optionsOf(schema, root) {
  const option = (value, title) => ({
    title: textOf(title) || (typeof value === "string" && value) || write(value),
    json: write(value),
  });
  const own = (it) =>
    "const" in it
      ? [option(it.const, it === schema ? "" : it.title)]
      : Array.isArray(it.enum)
        ? it.enum.map((value, index) => option(value, listOf(it.enumNames)[index]))
        : it.type === "boolean" && YES_OR_NO;
  const branches = listOf(schema.anyOf ?? schema.oneOf).map((branch) => resolved(branch, root));
  const each = branches.filter((branch) => branch.type !== "null").map(own);
  const found = own(schema) || (each.length > 0 && each.every(Boolean) && each.flat());
  return found ? found.filter((it) => isWhole(it.json)) : null;
}
