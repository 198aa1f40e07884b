// The pieces that several views share.

import { address, change, href, hrefWith } from "./address.js";
import { h } from "./dom.js";

export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);
export const code = (text) => h("code", {}, text);
export const block = (...content) => h("pre", { tabindex: 0 }, content);
export const problem = (text) => h("pre.problem", { tabindex: 0 }, text);
export const link = (place, ...content) => h("a", { href: href(place) }, content);
export const empty = (title, ...advice) => h(".empty", {}, h("h2", {}, title), h("p", {}, advice));

export const heading = (title, remark, ...rest) =>
  h(".heading", {}, h("h1", {}, title), h("p.muted", {}, remark), rest);

// Those with no value are left out.
export const facts = (pairs) =>
  h(
    "dl",
    {},
    Object.entries(pairs).map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]),
  );

// A button that changes only the page. One that acts on the gateway is an `action`.
export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, label);

// Each of `options` is a value and its label.
export const select = (options, attributes) =>
  h(
    "select",
    attributes,
    options.map(([value, label]) => h("option", { key: value, value }, label)),
  );

// The next three keep one name of the address. A change also clears the names in `reset`.

export const searchBox = (label, name, reset) =>
  h("input.search", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value: address()[name] ?? "",
    oninput: (event) => change({ ...reset, [name]: event.target.value }, { replace: true }),
  });

export function filter(label, name, options, reset) {
  const value = address()[name] ?? "";
  const isListed = options.some(([each]) => each === value);
  return select(isListed ? options : [...options, [value, value]], {
    "aria-label": label,
    value,
    oninput: (event) => change({ ...reset, [name]: event.target.value }),
  });
}

export const tabs = (label, name, options) =>
  h(
    "nav.tabs",
    { "aria-label": label },
    options.map(([value, text]) => {
      const isCurrent = value === (address()[name] ?? "");
      return h(
        "a",
        { href: hrefWith({ [name]: value }), "aria-current": isCurrent && "true" },
        text,
      );
    }),
  );

// A button that changes the address. With no `changes`, it is out of service.
export const step = (label, changes) =>
  button(label, () => changes && change(changes), { "aria-disabled": !changes && "true" });

// Rows that each choose something, as `{ key, changes, content }`. The list is one stop for Tab,
// and the arrow keys move within it.
export function list(label, rows, chosen, ...rest) {
  const stop = rows.some((row) => row.key === chosen) ? chosen : rows[0]?.key;
  const move = (index) => (event) => {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!(by && rows[index + by])) return;
    event.preventDefault();
    event.target.parentNode.children[index + by].focus();
    change(rows[index + by].changes, { replace: true });
  };
  const choice = ({ key, changes, content }, index) =>
    h(
      "a.choice",
      {
        key,
        href: hrefWith(changes),
        tabindex: key === stop ? 0 : -1,
        "aria-current": key === chosen && "true",
        reveal: key === chosen,
        onclick: () => scrollTo(0, 0),
        onkeydown: move(index),
      },
      content,
    );
  return h("nav.card.list", { "aria-label": label }, rows.map(choice), rest);
}

// A list and the details of what is chosen in it. A narrow screen shows one of the two.
export const split = (name, listed, details) =>
  h(
    ".split",
    { class: address()[name] && "has-choice" },
    h(".listed", {}, listed),
    h(
      ".chosen",
      {},
      h("p.back", {}, link({ ...address(), [name]: "" }, "← Back to the list")),
      details,
    ),
  );
