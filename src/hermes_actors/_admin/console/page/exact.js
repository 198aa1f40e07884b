// JSON whose numbers keep their digits. JavaScript's own would round an integer of 17 digits.

export const parse = (text) =>
  JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" ? JSON.rawJSON(source) : value,
  );

export const write = (value, indent) => JSON.stringify(value, null, indent);

export const isNumber = JSON.isRawJSON;

export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !isNumber(value);

// Each takes the texts of two numbers.
export function isLess(one, other) {
  const [low, high] = [one, other].map((text) =>
    /^-?\d+$/.test(text) ? BigInt(text) : Number(text),
  );
  return low < high;
}

// The order of an object's members does not count.
export function isSame(one, other) {
  const sorted = (_, value) =>
    isObject(value)
      ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
      : value;
  return JSON.stringify(one, sorted) === JSON.stringify(other, sorted);
}
