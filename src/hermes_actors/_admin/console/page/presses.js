// The buttons that act on the gateway. A press acts once, and only on what the person saw.
//
// A button is out of service while its work goes on, and for a moment after it was pressed or has
// taken the place of another control. The second click of a double click, and the repeats of a key
// that is held down, never count.

import { h } from "./dom.js";

// Longer than it takes to see a change and stop one's hand.
const MOMENT_MS = 1000;

// The subjects that have been pressed, and the buttons that have moved in, each until when.
const pressed = new Map();
const movedIn = new WeakMap();
// Where controls were before they moved or went, and until when somebody may be aiming there.
let vacated = [];

// Buttons with the same `subject` go out of service together. One with no `work` submits its form.
export const action = (label, subject, { work, ...attributes } = {}) =>
  h(
    "button",
    {
      ...attributes,
      key: label,
      "data-subject": subject,
      type: work ? "button" : "submit",
      onclick: work && (() => once(subject, work)),
    },
    label,
  );

export const onSubmit = (work) => (event) => {
  event.preventDefault();
  once(event.target.querySelector("[type=submit]").dataset.subject, () => work(event.target));
};

// Every change to the page goes through here.
export function guardLayout(change) {
  const before = places();
  change();
  const after = places();
  const now = performance.now();
  const hasMoved = (control) => !isSame(before.get(control), after.get(control));
  vacated = vacated.filter(({ until }) => until > now);
  for (const [control, place] of before) {
    if (hasMoved(control)) vacated.push({ control, place, until: now + MOMENT_MS });
  }
  for (const button of buttons().filter(hasMoved)) {
    if (
      vacated.some(({ control, place }) => control !== button && overlap(place, after.get(button)))
    ) {
      movedIn.set(button, now + MOMENT_MS);
    }
  }
  mark();
}

async function once(subject, work) {
  if (pressed.has(subject)) return;
  const until = performance.now() + MOMENT_MS;
  pressed.set(subject, Infinity);
  mark();
  try {
    await work();
  } finally {
    pressed.set(subject, until);
    mark();
  }
}

let timer;

function mark() {
  const now = performance.now();
  for (const [subject, until] of pressed) if (until <= now) pressed.delete(subject);
  const ends = [...pressed.values()];
  for (const button of buttons()) {
    const isSettling = movedIn.get(button) > now;
    if (isSettling) ends.push(movedIn.get(button));
    // Not `disabled`, which would take the keyboard's focus away.
    button.ariaDisabled = isSettling || pressed.has(button.dataset.subject) ? "true" : null;
  }
  clearTimeout(timer);
  if (ends.some(Number.isFinite)) timer = setTimeout(mark, Math.min(...ends) - now);
}

const buttons = () => [...document.querySelectorAll("[data-subject]")];

const places = () =>
  new Map(
    [...document.querySelectorAll("a, button, input, select, summary, textarea")].map((control) => [
      control,
      control.getBoundingClientRect(),
    ]),
  );

const isSame = (one, other) => one?.x === other?.x && one?.y === other?.y;

const overlap = (one, other) =>
  one.left < other.right &&
  other.left < one.right &&
  one.top < other.bottom &&
  other.top < one.bottom;

// Enter in a field submits its form by a click on the button, so that comes this way too.
addEventListener(
  "click",
  (event) => {
    const button = event.target.closest("[data-subject]");
    if (button && (event.detail > 1 || button.ariaDisabled)) {
      event.preventDefault();
      event.stopPropagation();
    }
  },
  { capture: true },
);

addEventListener(
  "keydown",
  (event) => {
    if (event.repeat && event.key === "Enter" && !event.target.matches("textarea"))
      event.preventDefault();
  },
  { capture: true },
);
