// Numbers, times and names as people read them.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const number = (n) => n.toLocaleString("en");
export const compact = (n) => (n < 10_000 ? number(n) : COMPACT.format(n));
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const spaced = (name) => name.replaceAll("_", " ");
export const megabytes = (bytes) => `${number(Math.round(bytes / 2 ** 20))} MB`;
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

// It is rounded down, so that one failure never shows as 100%.
export const percent = (part, whole) => `${Math.floor((1000 * part) / whole) / 10}%`;

export function lasted(seconds) {
  if (seconds < 1) return `${Number((seconds * 1000).toFixed(seconds < 0.01 ? 2 : 0))} ms`;
  if (seconds < 120) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86_400)} days`;
}

// For a time that is counted up or down on the screen.
export const roughly = (seconds) => lasted(Math.max(1, Math.round(seconds)));

const format = (options) => {
  const { format: write } = new Intl.DateTimeFormat(undefined, options);
  return (seconds) => write(seconds * 1000);
};

export const clock = format({ timeStyle: "medium" });
export const moment = format({ dateStyle: "medium", timeStyle: "medium" });
export const minute = format({
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "numeric",
});

// A project's label ends in a hash of its path, and a client's in the id of its link.
export const projectName = (label) => label?.replace(/-[0-9a-f]{6}$/, "");
export const clientName = (label) => label?.replace(/ [0-9a-f]{8}$/, "");
